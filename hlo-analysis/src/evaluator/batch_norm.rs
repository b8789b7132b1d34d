//! The three batch normalisation ops.

use hlo_ir::{ArrayShape, Literal};

use super::array::{self, dims, element_type};
use super::dynamic;
use super::number::Number;

/// An operand seen as features, each with its own elements.
pub(super) struct Features<'a> {
    operand: &'a Literal,
    values: Vec<f64>,
    count: usize,
    stride: usize,
    epsilon: f64,
}

impl<'a> Features<'a> {
    pub fn new(operand: &'a Literal, feature_index: usize, epsilon_bits: u32) -> Self {
        let (count, stride) = (dims(operand)[feature_index], array::count(&dims(operand)[feature_index + 1..]));
        Self { operand, values: f64::load(operand), count, stride, epsilon: f32::from_bits(epsilon_bits).into() }
    }

    /// From scale, offset, mean and variance.
    pub fn inference(&self, rest: &[Literal]) -> Literal {
        let [scale, offset, mean, variance] = [0, 1, 2, 3].map(|it| self.load(&rest[it]));
        self.normalised(&scale, &offset, &mean, &variance)
    }

    /// From scale and offset, to the result, the mean and the variance.
    pub fn training(&self, rest: &[Literal]) -> Literal {
        let mean = self.sums(|position, _| self.values[position] / self.population());
        let variance = self.sums(|position, it| (self.values[position] - mean[it]).powi(2) / self.population());
        let result = self.normalised(&self.load(&rest[0]), &self.load(&rest[1]), &mean, &variance);
        Literal::tuple([result, self.store(&rest[0], &mean), self.store(&rest[0], &variance)])
    }

    /// From scale, mean, variance and the result's gradient, to the gradients of operand, scale and offset.
    pub fn gradient(&self, rest: &[Literal]) -> Literal {
        let [scale, mean, variance] = [0, 1, 2].map(|it| self.load(&rest[it]));
        let gradient = f64::load(&dynamic::resized(&rest[3], dims(self.operand)));
        let deviation = |feature: usize| (variance[feature] + self.epsilon).sqrt();
        let standard = |position: usize, it: usize| (self.values[position] - mean[it]) / deviation(it);
        let of_offset = self.sums(|position, _| gradient[position]);
        let of_scale = self.sums(|position, it| gradient[position] * standard(position, it));
        let of_operand = self.each(|position, it| {
            let shared = (of_offset[it] + standard(position, it) * of_scale[it]) / self.population();
            scale[it] / deviation(it) * (gradient[position] - shared)
        });
        Literal::tuple([of_operand, self.store(&rest[0], &of_scale), self.store(&rest[0], &of_offset)])
    }

    fn normalised(&self, scale: &[f64], offset: &[f64], mean: &[f64], variance: &[f64]) -> Literal {
        let deviation = |feature: usize| (variance[feature] + self.epsilon).sqrt();
        self.each(|position, it| (self.values[position] - mean[it]) / deviation(it) * scale[it] + offset[it])
    }

    /// The number of elements of each feature.
    fn population(&self) -> f64 {
        self.values.len() as f64 / self.count as f64
    }

    fn feature_at(&self, position: usize) -> usize {
        position / self.stride % self.count
    }

    /// An array like the operand, from a function of position and feature.
    fn each(&self, value: impl Fn(usize, usize) -> f64) -> Literal {
        let shape = ArrayShape::new(element_type(self.operand), dims(self.operand));
        Literal::from_fn(shape, |position| value(position, self.feature_at(position)))
    }

    /// For each feature, the sum of a function of position and feature.
    fn sums(&self, term: impl Fn(usize, usize) -> f64) -> Vec<f64> {
        let mut sums = vec![0.0; self.count];
        for position in 0..self.values.len() {
            sums[self.feature_at(position)] += term(position, self.feature_at(position));
        }
        sums
    }

    fn load(&self, per_feature: &Literal) -> Vec<f64> {
        f64::load(&dynamic::resized(per_feature, &[self.count]))
    }

    fn store(&self, like: &Literal, per_feature: &[f64]) -> Literal {
        f64::store(element_type(like), &[self.count], per_feature)
    }
}
