//! Telling a wrong result from one that is all rounding error, such as a gradient whose terms cancel.

use hlo_analysis::{Evaluator, Mismatch, Tolerance, compare};
use hlo_ir::{Literal, Scalar};

use super::Trial;

/// How many times its own noise an array may be off.
const NOISE_FACTOR: f64 = 16.0;

impl Trial {
    /// The first mismatch that is beyond both the tolerance and, where that is relative to the array, the noise.
    pub(super) fn mismatch(&self, got: &Literal, want: &Literal) -> Option<Mismatch> {
        let first = compare(got, want, self.tolerance).mismatch?;
        if self.tolerance.ntol == 0.0 || !got.shape().is_compatible(want.shape()) {
            return Some(first);
        }
        let Tolerance { atol, rtol, ntol, .. } = self.tolerance;
        let arrays = got.leaves().into_iter().zip(want.leaves()).zip(self.noise.get_or_init(|| self.measure_noise()));
        let mut excused = arrays.map(|((got, want), noise)| {
            let is_close =
                compare(got, want, Tolerance::new(atol + NOISE_FACTOR * noise, rtol, ntol)).mismatch.is_none();
            if is_close { want } else { got }.clone()
        });
        Literal::from_leaves(want.shape(), &mut excused)
            .map_or(Some(first), |it| compare(&it, want, self.tolerance).mismatch)
    }

    /// Noise that is not small beside the largest result is a jump, as of an argmax, and excuses nothing.
    fn measure_noise(&self) -> Vec<f64> {
        let nudge = |it: &Literal| {
            Literal::from_leaves(it.shape(), &mut it.leaves().into_iter().map(nudged))
                .expect("each leaf keeps its shape")
        };
        let arguments: Vec<Vec<_>> = self.arguments.iter().map(|it| it.iter().map(nudge).collect()).collect();
        let moved = Evaluator::new(&self.module).with_iteration_limit(self.trip_limit).run(&arguments);
        let mut noise = vec![0.0f64; self.module.entry().result_shape().leaf_count()];
        for (moved, wanted) in moved.iter().flatten().zip(&self.wanted) {
            for ((noise, moved), wanted) in noise.iter_mut().zip(moved.leaves()).zip(wanted.leaves()) {
                let distances = floats(moved).zip(floats(wanted)).map(|(a, b)| (a - b).abs());
                *noise = distances.filter(|it| it.is_finite()).fold(*noise, f64::max);
            }
        }
        let values = self.wanted.iter().flat_map(Literal::leaves).flat_map(floats);
        let largest = values.map(f64::abs).filter(|it| it.is_finite()).fold(0.0, f64::max);
        noise.into_iter().map(|it| it.min(self.tolerance.ntol * largest / NOISE_FACTOR)).collect()
    }
}

fn floats(leaf: &Literal) -> impl Iterator<Item = f64> {
    let array = leaf.shape().as_array().filter(|it| it.element_type().is_float());
    (0..array.map_or(0, |it| it.element_count())).map(|position| leaf.get(position).to_f64())
}

/// `leaf` with the last bit of each ordinary float flipped.
fn nudged(leaf: &Literal) -> Literal {
    let mut nudged = leaf.clone();
    for (position, value) in floats(leaf).enumerate().filter(|(_, it)| it.is_normal()) {
        let element_type = leaf.array_shape().element_type();
        nudged.set(position, Scalar::from_bits(element_type, Scalar::Float(value).to_bits(element_type) ^ 1));
    }
    nudged
}
