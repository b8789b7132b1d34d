//! Ops that fold, order or step along a dimension.

use smallvec::SmallVec;

use super::size::{Size, array_of, require_dimensions, require_paired, resized, retyped};
use super::{Inferred, Site, error, one_or_tuple, require, require_parameters, require_reducer, require_result};
use crate::{ArrayShape, ElementType, Shape};

impl<'a> Site<'a> {
    pub(super) fn reduce(&self, dimensions: &[usize]) -> Inferred {
        let inputs = self.reduction_inputs()?;
        require_dimensions("`dimensions`", dimensions, inputs[0].rank())?;
        let results = inputs.iter().map(|input| without(input, dimensions));
        Ok(one_or_tuple(results.collect::<Inferred<SmallVec<[_; 2]>>>()?))
    }

    /// The first half of the operands, checked against their initial values and the reducer.
    pub(super) fn reduction_inputs(&self) -> Inferred<SmallVec<[&'a ArrayShape; 4]>> {
        let count = self.operands.len() / 2;
        require!(
            self.operands.len() == 2 * count,
            "needs an initial value for each input, but has {} operands",
            self.operands.len()
        );
        let inputs = self.arrays_of_one_size(0..count)?;
        inputs.iter().zip(count..).try_for_each(|(input, position)| self.scalar(position, input.element_type()))?;
        require_reducer(self.called[0], inputs.iter().map(|it| it.element_type()))?;
        Ok(inputs)
    }

    pub(super) fn sort(&self, dimension: usize) -> Inferred {
        let arrays = self.arrays_of_one_size(0..self.operands.len())?;
        require_dimensions("`dimensions`", &[dimension], arrays[0].rank())?;
        require_parameters(self.called[0], arrays.iter().flat_map(|it| [it.element_type(); 2]).map(Shape::scalar))?;
        require_result(self.called[0], &Shape::scalar(ElementType::Pred))?;
        Ok(one_or_tuple(arrays.iter().map(|&it| it.clone().into())))
    }

    pub(super) fn top_k(&self, k: usize) -> Inferred {
        let operand = self.array(0)?;
        require!(
            Size::all(operand).last().is_some_and(|last| last.holds(k)),
            "cannot take {k} values from the rows of {operand}"
        );
        let values = resized(operand, operand.rank() - 1, Size::Static(k))?;
        let indices = values.map_arrays(&mut |it| it.clone().with_element_type(ElementType::S32));
        Ok(Shape::tuple([values, indices]))
    }

    /// The step takes a slice of each input and the carries, and yields a slice of each output and the next carries.
    pub(super) fn scan(&self, dimension: usize, carry_count: usize) -> Inferred {
        let input_count = self.operands.len().saturating_sub(carry_count);
        require!(input_count > 0, "needs an input besides its {carry_count} carries");
        let (first, step, carries) = (self.array(0)?, self.called[0], &self.operands[input_count..]);
        let mut arguments = Vec::new();
        for position in 0..input_count {
            let input = self.array(position)?;
            require_dimensions("`dimensions`", &[dimension], input.rank())?;
            require_paired("steps along", (first, dimension), (input, dimension))?;
            arguments.push(without(input, &[dimension])?);
        }
        require_parameters(step, arguments.iter().chain(carries.iter().copied()))?;
        let result = step.result_shape();
        let yields = result.as_tuple().unwrap_or(std::slice::from_ref(result));
        let (outputs, next) = yields.split_at(yields.len().saturating_sub(carry_count));
        let fits = next.len() == carry_count && next.iter().zip(carries).all(|(next, carry)| next.is_compatible(carry));
        require!(fits, "needs its carries back from `{}`, which yields {result}", step.name());
        let stacked = |output: &Shape| {
            let slice = output.as_array().filter(|it| dimension <= it.rank());
            let slice =
                slice.ok_or_else(|| error(format_args!("cannot stack {output} along dimension {dimension}")))?;
            let before = Size::all(slice).take(dimension).chain([Size::of(first, dimension)]);
            array_of(slice.element_type(), before.chain(Size::all(slice).skip(dimension)))
        };
        let mut results =
            outputs.iter().map(stacked).chain(next.iter().cloned().map(Ok)).collect::<Inferred<Vec<_>>>()?;
        Ok(if result.is_tuple() { Shape::tuple(results) } else { results.remove(0) })
    }

    pub(super) fn batch_norm_training(&self, feature: usize) -> Inferred {
        let statistic = self.per_feature(feature, 1..3)?;
        Ok(Shape::tuple([self.operands[0].clone(), statistic.clone(), statistic]))
    }

    pub(super) fn batch_norm_inference(&self, feature: usize) -> Inferred {
        self.per_feature(feature, 1..5).map(|_| self.operands[0].clone())
    }

    pub(super) fn batch_norm_grad(&self, feature: usize) -> Inferred {
        let (gradient, statistic) = (self.alike(0, 4)?, self.per_feature(feature, 1..4)?);
        Ok(Shape::tuple([retyped(gradient, gradient.element_type()), statistic.clone(), statistic]))
    }

    /// The shape with one element for each feature of operand 0, which the operands at `positions` must have.
    fn per_feature(&self, feature: usize, positions: std::ops::Range<usize>) -> Inferred {
        let operand = self.array(0)?;
        require!(operand.element_type().is_float(), "is not defined on {}", operand.element_type());
        require_dimensions("`feature_index`", &[feature], operand.rank())?;
        let expected = array_of(operand.element_type(), [Size::of(operand, feature)])?;
        for position in positions {
            let found = self.operands[position];
            require!(found.is_compatible(&expected), "needs {expected} as operand {position}, but has {found}");
        }
        Ok(expected)
    }
}

fn without(array: &ArrayShape, dimensions: &[usize]) -> Inferred {
    let kept = (0..array.rank()).filter(|it| !dimensions.contains(it));
    array_of(array.element_type(), kept.map(|it| Size::of(array, it)))
}
