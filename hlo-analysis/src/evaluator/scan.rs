//! `scan`: a computation stepped along one dimension.

use hlo_ir::{Instruction, Literal, Shape};

use super::Result;
use super::array::{self, View, dims};
use super::dynamic;
use super::machine::Device;

/// The computation takes a slice of each input and the carries, and gives a slice of each output and the carries.
pub(super) fn scan(
    device: &Device,
    instruction: &Instruction,
    mut inputs: Vec<Literal>,
    (dimension, carry_count, is_reverse): (usize, usize, bool),
) -> Result<Vec<Literal>> {
    let mut carries = inputs.split_off(inputs.len() - carry_count);
    let shapes = instruction.shape().as_tuple().unwrap_or(std::slice::from_ref(instruction.shape()));
    let shapes = shapes[..shapes.len() - carry_count].iter().filter_map(Shape::as_array);
    let mut outputs: Vec<_> = shapes.map(|shape| array::zeros(shape.element_type(), shape.dims())).collect();
    let length = inputs.iter().chain(&outputs).map(|it| dims(it)[dimension]).min().unwrap_or(0);
    for step in 0..length {
        let at = if is_reverse { length - 1 - step } else { step };
        let slice =
            |of: &Literal| View::of(of).narrow(dimension, at, 1, 1).along(&array::others(dims(of).len(), &[dimension]));
        let arguments = inputs.iter().map(|input| slice(input).read(input)).chain(carries).collect();
        let result = device.call(instruction.called()[0], arguments)?;
        let results = result.as_tuple().unwrap_or(std::slice::from_ref(&result));
        for (output, value) in outputs.iter_mut().zip(results) {
            let place = slice(output);
            place.write(output, &dynamic::resized(value, &place.dims));
        }
        carries = results[outputs.len()..].to_vec();
    }
    Ok(outputs.iter().map(|output| dynamic::resized_along(output, dimension, length)).chain(carries).collect())
}
