//! `convolution`, with groups of features or of the batch, and sparse operands.

use hlo_ir::{Convolution, Dims, ElementType, Literal, Sparsity};

use super::array::{self, Reader, View, Writer, dims, element_type};
use super::number::{Number, with_number};
use super::window::Windows;
use super::{dynamic, movement};

pub(super) fn convolution(operands: &[Literal], convolution: &Convolution, ty: ElementType) -> Literal {
    let [input, kernel] = [0, 1].map(|side| match (operands[side].as_tuple(), convolution.sparsity[side]) {
        (Some([values, places]), Some(sparsity)) => densify(values, places, sparsity),
        _ => operands[side].clone(),
    });
    with_number!(ty, convolve(&input, &kernel, convolution, ty))
}

fn convolve<T: Number>(input: &Literal, kernel: &Literal, convolution: &Convolution, ty: ElementType) -> Literal {
    let roles = &convolution.dimensions;
    let order = |outer, spatial: &[usize], inner| [&[outer], spatial, &[inner]].concat();
    let input = movement::transpose(input, &order(roles.input_batch, &roles.input_spatial, roles.input_feature));
    let kernel_order = order(roles.kernel_output_feature, &roles.kernel_spatial, roles.kernel_input_feature);
    let window: Dims = convolution.window.iter().map(|it| it.size).collect();
    let (features, depth) = (dims(kernel)[roles.kernel_output_feature], dims(kernel)[roles.kernel_input_feature]);
    let kernel = dynamic::resized(&movement::transpose(kernel, &kernel_order), &order(features, &window, depth));
    let input = dynamic::resized_along(&input, window.len() + 1, depth * convolution.feature_group_count);

    let view = View::of(&input);
    let windows = Windows::new(&view.along(&(1..=window.len()).collect::<Dims>()), &convolution.window);
    let batch = view.dims[0] / convolution.batch_group_count;
    let (inputs, weights, places) = (T::load(&input), T::load(&kernel), array::count(&windows.dims));
    let mut sums = vec![T::default(); batch * places * features];
    for (place, index) in array::indices(&windows.dims).enumerate().take(sums.len()) {
        let taps = windows.taps(&index);
        for (example, feature) in (0..batch).flat_map(|example| (0..features).map(move |it| (example, it))) {
            let batch_group = feature * convolution.batch_group_count / features;
            let feature_group = feature * convolution.feature_group_count / features;
            let inputs_start = (batch_group * batch + example) * view.strides[0] as usize + feature_group * depth;
            let weights_start = feature * array::count(&window);
            sums[(example * places + place) * features + feature] = taps.iter().fold(T::default(), |sum, tap| {
                let weights = &weights[(weights_start + tap.window) * depth..][..depth];
                sum + T::inner_product(&inputs[inputs_start + tap.input..][..depth], weights)
            });
        }
    }
    let result = T::store(ty, &order(batch, &windows.dims, features), &sums);
    movement::transpose_back(&result, &order(roles.output_batch, &roles.output_spatial, roles.output_feature))
}

/// Puts each stored value at its place within its block. Places outside the block are dropped.
fn densify(values: &Literal, places: &Literal, sparsity: Sparsity) -> Literal {
    let Sparsity { non_zero_count, block_size, dimension, stride } = sparsity;
    let (places, stride) = (dynamic::resized(places, dims(values)), stride.max(1));
    let mut sizes = Dims::from_slice(dims(values));
    sizes[dimension] = sizes[dimension] / non_zero_count * block_size;
    let mut dense = array::zeros(element_type(values), &sizes);
    let (view, reader, mut writer) = (View::whole(&sizes), Reader::new(values), Writer::new(&mut dense));
    for (position, mut index) in array::indices(dims(values)).enumerate() {
        let (block, place) = (index[dimension] / non_zero_count, array::integer_at(&places, position));
        if (0..block_size as i128).contains(&place) {
            index[dimension] = (block / stride * block_size + place as usize) * stride + block % stride;
            if index[dimension] < sizes[dimension] {
                writer.set(view.position(&index), reader.get(position));
            }
        }
    }
    dense
}
