//! Ops that slide a window.

use super::product::product_type;
use super::size::{Size, array_of, require_dimensions, require_rank, require_same_type};
use super::{Inferred, Site, error, one_or_tuple, require, require_parameters, require_reducer, require_result};
use crate::{ArrayShape, Convolution, ElementType, Shape, Sparsity, WindowDimension};

impl Site<'_> {
    pub(super) fn reduce_window(&self, window: &[WindowDimension]) -> Inferred {
        let inputs = self.reduction_inputs()?;
        let sizes = window_counts(inputs[0], window)?;
        let results = inputs.iter().map(|input| array_of(input.element_type(), sizes.iter().copied()));
        Ok(one_or_tuple(results.collect::<Inferred<Vec<_>>>()?))
    }

    pub(super) fn select_and_scatter(&self, window: &[WindowDimension]) -> Inferred {
        let (operand, source) = (self.array(0)?, self.array(1)?);
        let element_type = operand.element_type();
        require_same_type(operand, source)?;
        self.scalar(2, element_type)?;
        require_parameters(self.called[0], [element_type; 2].map(Shape::scalar))?;
        require_result(self.called[0], &Shape::scalar(ElementType::Pred))?;
        require_reducer(self.called[1], [element_type].into_iter())?;
        let windows = array_of(element_type, window_counts(operand, window)?)?;
        require!(windows.is_compatible(self.operands[1]), "needs a source of {windows}, but has {source}");
        Ok(operand.clone().into())
    }

    pub(super) fn convolution(&self, convolution: &Convolution) -> Inferred {
        let Convolution { window, dimensions: labels, batch_group_count, .. } = convolution;
        let (input, kernel) = (self.dense(0, convolution.sparsity[0])?, self.dense(1, convolution.sparsity[1])?);
        let rank = window.len() + 2;
        require!(
            input.rank() == rank && kernel.rank() == rank,
            "has a window of {} dimensions for {input} and {kernel}",
            window.len()
        );
        for (what, ends, spatial) in [
            ("the input's labels", [labels.input_batch, labels.input_feature], &labels.input_spatial),
            (
                "the kernel's labels",
                [labels.kernel_input_feature, labels.kernel_output_feature],
                &labels.kernel_spatial,
            ),
            ("the result's labels", [labels.output_batch, labels.output_feature], &labels.output_spatial),
        ] {
            require!(
                spatial.len() == window.len(),
                "has {} spatial dimensions in {what}, but {} in its window",
                spatial.len(),
                window.len()
            );
            require_dimensions(what, ends.iter().chain(spatial), rank)?;
        }
        check_groups(convolution, &input, &kernel)?;
        let mut sizes = vec![Size::Static(0); rank];
        sizes[labels.output_batch] = Size::of(&input, labels.input_batch).map(|it| it / *batch_group_count as i128)?;
        sizes[labels.output_feature] = Size::of(&kernel, labels.kernel_output_feature);
        for (number, window) in window.iter().enumerate() {
            let fits = Size::of(&kernel, labels.kernel_spatial[number]).agrees(Size::Static(window.size));
            require!(
                fits,
                "has a window of {} along spatial dimension {number}, unlike its kernel {kernel}",
                window.size
            );
            sizes[labels.output_spatial[number]] =
                window_count(Size::of(&input, labels.input_spatial[number]), window)?;
        }
        array_of(product_type(self.declared, &input, &kernel), sizes)
    }

    /// An operand of a convolution as it would be with its zeros. A sparse one is a tuple of values and positions.
    fn dense(&self, position: usize, sparsity: Option<Sparsity>) -> Inferred<ArrayShape> {
        let Some(Sparsity { non_zero_count, block_size, dimension, stride }) = sparsity else {
            return self.array(position).cloned();
        };
        let shape = self.operands[position];
        let Some([Shape::Array(values), Shape::Array(positions)]) = shape.as_tuple() else {
            return Err(error(format_args!(
                "needs values and positions as sparse operand {position}, but has {shape}"
            )));
        };
        require!(positions.element_type().is_integer(), "needs integer positions, but has {positions}");
        require_dimensions("its sparsity", &[dimension], values.rank())?;
        let fits =
            (1..=block_size).contains(&non_zero_count) && stride > 0 && values.dims()[dimension] % non_zero_count == 0;
        require!(fits, "cannot store {values} with a sparsity of {non_zero_count} in {block_size}");
        let mut dims = values.dims().to_vec();
        dims[dimension] = (dims[dimension] / non_zero_count).saturating_mul(block_size);
        Ok(ArrayShape::new(values.element_type(), dims))
    }
}

fn check_groups(convolution: &Convolution, input: &ArrayShape, kernel: &ArrayShape) -> Inferred<()> {
    let Convolution { dimensions: labels, feature_group_count, batch_group_count, .. } = convolution;
    let (by_feature, by_batch) = (*feature_group_count, *batch_group_count);
    require!(by_feature > 0 && by_batch > 0, "needs positive group counts");
    require!(by_feature == 1 || by_batch == 1, "has both feature groups and batch groups");
    let (batch, outputs) = (input.dims()[labels.input_batch], kernel.dims()[labels.kernel_output_feature]);
    let read = Size::of(kernel, labels.kernel_input_feature).map(|it| it.saturating_mul(by_feature as i128))?;
    let features = Size::of(input, labels.input_feature);
    require!(
        features.agrees(read),
        "has {features} features in {input}, but {by_feature} groups of {kernel} read {read}"
    );
    require!(
        outputs % (by_feature * by_batch) == 0,
        "cannot cut {outputs} output features into {} groups",
        by_feature * by_batch
    );
    require!(batch % by_batch == 0, "cannot cut a batch of {batch} into {by_batch} groups");
    Ok(())
}

fn window_counts(operand: &ArrayShape, window: &[WindowDimension]) -> Inferred<Vec<Size>> {
    require_rank("window dimensions", window.len(), operand)?;
    Size::all(operand).zip(window).map(|(size, window)| window_count(size, window)).collect()
}

/// How many windows fit along a dimension of `size`.
fn window_count(size: Size, window: &WindowDimension) -> Inferred<Size> {
    let steps = [window.size, window.stride, window.window_dilation, window.base_dilation];
    require!(!steps.contains(&0), "needs a window whose sizes, strides and dilations are positive");
    let dilated = |count: i128, step: usize| {
        if count == 0 { 0 } else { (count - 1).saturating_mul(step as i128).saturating_add(1) }
    };
    let padding = i128::from(window.padding_low) + i128::from(window.padding_high);
    let padded = size.map(|size| dilated(size, window.base_dilation).saturating_add(padding).max(0))?;
    let span = dilated(window.size as i128, window.window_dilation);
    padded.map(|padded| if span > padded { 0 } else { (padded - span) / window.stride as i128 + 1 })
}
