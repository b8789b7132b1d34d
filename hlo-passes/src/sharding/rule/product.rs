//! The rules of dots and convolutions.

use hlo_ir::{Convolution, DotDimensions};

use super::{Kind, Read, Rule, Sliding};

const LHS: usize = 0;
const RHS: usize = 1;
const OUT: usize = 2;

fn product(sizes: impl IntoIterator<Item = usize>) -> u64 {
    sizes.into_iter().fold(1, |product, size| product.saturating_mul(size as u64))
}

impl Rule {
    pub(super) fn dot(&mut self, roles: &DotDimensions) {
        for (at, (&lhs, &rhs)) in roles.lhs_batch.iter().zip(&roles.rhs_batch).enumerate() {
            self.link(Kind::Parallel, [(OUT, at), (LHS, lhs), (RHS, rhs)]);
        }
        let lhs_free = roles.lhs_free(self.rank(LHS)).into_iter().map(|it| (LHS, it));
        let free = lhs_free.chain(roles.rhs_free(self.rank(RHS)).into_iter().map(|it| (RHS, it)));
        for (at, place) in (roles.lhs_batch.len()..).zip(free) {
            self.link(Kind::Parallel, [(OUT, at), place]);
        }
        for (&lhs, &rhs) in roles.lhs_contracting.iter().zip(&roles.rhs_contracting) {
            self.link(Kind::Partial, [(LHS, lhs), (RHS, rhs)]);
        }
        self.flops = product(self.factors.iter().map(|it| it.size).chain([2]));
    }

    pub(super) fn convolution(&mut self, convolution: &Convolution) {
        let roles = &convolution.dimensions;
        let (batch, feature) = ((LHS, roles.input_batch), (LHS, roles.input_feature));
        let (inputs, outputs) = ((RHS, roles.kernel_input_feature), (RHS, roles.kernel_output_feature));
        let [lhs, rhs, out] = [LHS, RHS, OUT].map(|array| self.arrays[array].dims.clone());
        let kernel = rhs.iter().enumerate().filter(|(at, _)| *at != outputs.1).map(|(_, size)| size);
        self.flops = product(out.iter().chain(kernel).copied().chain([2]));
        // Groups are the outer factor of the features, or of the batch, so whole groups need nothing of each other.
        let (feature_groups, batch_groups) = (convolution.feature_group_count, convolution.batch_group_count);
        for (count, grouped) in [(feature_groups, feature), (batch_groups, batch)] {
            if count > 1 {
                let factor = self.add(Kind::Parallel, count, [grouped, outputs, (OUT, roles.output_feature)]);
                self.factors[factor].even = true;
            }
        }
        self.add(Kind::Parallel, out[roles.output_batch], [batch, (OUT, roles.output_batch)]);
        self.add(
            Kind::Parallel,
            rhs[outputs.1] / (feature_groups * batch_groups),
            [outputs, (OUT, roles.output_feature)],
        );
        self.add(Kind::Partial, rhs[inputs.1], [feature, inputs]);
        for (at, window) in convolution.window.iter().enumerate() {
            let (dimension, kernel, output) =
                (roles.input_spatial[at], roles.kernel_spatial[at], roles.output_spatial[at]);
            let mut sliding = Sliding::window(lhs[dimension], out[output], window);
            let factor = if window.size <= out[output] || window.reversed {
                self.link(Kind::Moved, [(OUT, output), (LHS, dimension)])
            } else {
                // A kernel's gradient: the window is what is large, so it and its places change roles.
                sliding.extent = (sliding.places - 1) * sliding.stride + 1;
                (sliding.places, sliding.stride) = (window.size as i64, window.window_dilation as i64);
                let factor = self.link(Kind::Partial, [(RHS, kernel), (LHS, dimension)]);
                // Zeros in the place of the kernel's padding would turn an infinite input into NaNs.
                self.factors[factor].even = true;
                factor
            };
            self.reads.push(Read { factor, array: LHS, dimension, sliding });
        }
    }
}
