//! Dots and convolutions.

use hlo_ir::{
    Convolution, ConvolutionDimensions, Dims, Dot, DotDimensions, ElementType, InstructionId, Op, Precision,
    PrecisionConfig, Shape,
};

use super::scope::{Need, Scope};
use super::value::Value;

/// The sizes of dimensions that are listed by role, once each has moved to its place.
fn placed(sizes: &[usize], places: &[usize]) -> Dims {
    let mut dims = Dims::from_elem(0, sizes.len());
    places.iter().zip(sizes).for_each(|(&place, &size)| dims[place] = size);
    dims
}

fn highest() -> PrecisionConfig {
    PrecisionConfig { operands: vec![Precision::Highest; 2], ..PrecisionConfig::default() }
}

impl Scope<'_, '_> {
    pub fn dot(&self) {
        let (random, lhs) = (self.random, self.pick_typed(Need::Any, |ty| ty != ElementType::Pred));
        let dims = self.dims(lhs);
        let order = random.permutation(dims.len());
        let contracting = random.choose(&[0, 1, 1, 1, 1, 2]).min(dims.len());
        let shared = (contracting + random.choose(&[0, 0, 1, 2])).min(dims.len());
        let mut sizes: Dims = order[..shared].iter().map(|&it| dims[it]).collect();
        let terms = sizes[..contracting].iter().product::<usize>();
        let room = (2 * self.options.element_limit * terms.max(1) / dims.iter().product::<usize>().max(1)).min(40);
        sizes.extend(self.dims_within(random.choose(&[0, 1, 1, 1, 2]), room));
        let places = random.permutation(sizes.len());
        let dimensions = DotDimensions {
            lhs_contracting: order[..contracting].into(),
            rhs_contracting: places[..contracting].into(),
            lhs_batch: order[contracting..shared].into(),
            rhs_batch: places[contracting..shared].into(),
        };
        self.contract(
            Op::Dot(Box::new(Dot { dimensions, precision: highest() })),
            lhs,
            &placed(&sizes, &places),
            terms,
        );
    }

    pub fn convolution(&self) {
        let random = self.random;
        let rank = 2 + random.choose(&[0, 1, 1, 2, 2, 2, 3]);
        let [feature_groups, batch_groups] = random.choose(&[[1, 1], [1, 1], [1, 1], [2, 1], [3, 1], [1, 2]]);
        let (batch, features, outputs) = (random.within(1..=2), random.within(1..=4), random.choose(&[1, 2, 3, 9]));
        let mut input = vec![batch * batch_groups, features * feature_groups];
        input.extend((2..rank).map(|_| random.within(1..=12 / (rank - 2))));
        let mut window: Vec<_> = input[2..].iter().map(|&size| self.window(size, true)).collect();
        window.iter_mut().for_each(|it| it.reversed = random.one_in(8));
        let mut kernel = vec![features, outputs * feature_groups * batch_groups];
        kernel.extend(window.iter().map(|it| it.size));
        let [lhs, rhs, out] = [(); 3].map(|()| random.permutation(rank));
        let dimensions = ConvolutionDimensions {
            input_batch: lhs[0],
            input_feature: lhs[1],
            input_spatial: lhs[2..].into(),
            kernel_input_feature: rhs[0],
            kernel_output_feature: rhs[1],
            kernel_spatial: rhs[2..].into(),
            output_batch: out[0],
            output_feature: out[1],
            output_spatial: out[2..].into(),
        };
        let mut convolution = Convolution::new(window, dimensions);
        (convolution.feature_group_count, convolution.batch_group_count) = (feature_groups, batch_groups);
        convolution.precision = highest();
        let ty = Some(self.any_type()).filter(|&it| it != ElementType::Pred).unwrap_or(ElementType::F32);
        let (input, terms) = (self.shaped(Need::Any, ty, &placed(&input, &lhs)), kernel[2..].iter().product::<usize>());
        self.contract(Op::Convolution(Box::new(convolution)), input, &placed(&kernel, &rhs), features * terms);
    }

    /// Applies `op`, which sums `terms` products, sometimes with a wider result.
    fn contract(&self, op: Op, lhs: Value, rhs_dims: &[usize], terms: usize) {
        let lhs = self.summand(lhs, terms, 2);
        let rhs = self.summand(self.shaped(Need::Any, self.ty(lhs), rhs_dims), terms, 2);
        let ty = match self.ty(lhs) {
            ElementType::Bf16 | ElementType::F16 | ElementType::F8E4M3Fn if self.random.one_in(2) => ElementType::F32,
            ElementType::S8 if self.random.one_in(2) => ElementType::S32,
            same => same,
        };
        let id: InstructionId = self.b.emit_as(op, &[lhs.id, rhs.id], Shape::scalar(ty));
        self.keep(self.sum(id, self.product(id, lhs, rhs), terms));
    }
}
