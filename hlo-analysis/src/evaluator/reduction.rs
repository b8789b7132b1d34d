//! Ops that apply a computation to elements: `map` and the folds.

use hlo_ir::{ElementType, Literal, Scalar, WindowDimension};
use num_complex::Complex64;

use super::array::{self, Bits, Reader, View, Writer, dims, element_type};
use super::function::ScalarFunction;
use super::window::Windows;
use super::{Result, dynamic};

pub(super) fn map(function: &mut ScalarFunction, operands: &[Literal], ty: ElementType) -> Result<Literal> {
    let (sizes, operands) = dynamic::crop_alike(operands);
    let readers: Vec<_> = operands.iter().map(Reader::new).collect();
    let mut result = array::zeros(ty, &sizes);
    let mut writer = Writer::new(&mut result);
    for position in 0..array::count(&sizes) {
        writer.set(position, function.call(readers.iter().map(|reader| reader.get(position)))?[0]);
    }
    Ok(result)
}

pub(super) fn reduce(reducer: &mut ScalarFunction, operands: &[Literal], dimensions: &[usize]) -> Result<Vec<Literal>> {
    let (inputs, initial) = operands.split_at(operands.len() / 2);
    let (sizes, inputs) = dynamic::crop_alike(inputs);
    let kept = array::others(sizes.len(), dimensions);
    let folded = View::whole(&sizes).along(&array::others(sizes.len(), &kept));
    let kept = View::whole(&sizes).along(&kept);
    let sets = kept.positions().map(|start| View { start: start as isize, ..folded.clone() }.positions());
    fold(reducer, &inputs, initial, &kept.dims, sets)
}

/// Padding and the holes of a dilated input take no part in a window's fold, as in XLA.
pub(super) fn reduce_window(
    reducer: &mut ScalarFunction,
    operands: &[Literal],
    window: &[WindowDimension],
) -> Result<Vec<Literal>> {
    let (inputs, initial) = operands.split_at(operands.len() / 2);
    let (sizes, inputs) = dynamic::crop_alike(inputs);
    let windows = Windows::new(&View::whole(&sizes), window);
    let sets = array::indices(&windows.dims).map(|index| windows.taps(&index).into_iter().map(|tap| tap.input));
    fold(reducer, &inputs, initial, &windows.dims, sets)
}

/// The elementwise fold of arrays of one shape, from the first to the last.
pub(super) fn reduce_across(reducer: &mut ScalarFunction, arrays: &[Literal]) -> Result<Literal> {
    let (ty, readers) = (element_type(&arrays[0]), arrays.iter().map(Reader::new).collect::<Vec<_>>());
    let is_sum = reducer.is_float_sum();
    let mut result = arrays[0].clone();
    let mut writer = Writer::new(&mut result);
    for position in 0..array::element_count(&arrays[0]) {
        let (first, mut rest) = (readers[0].get(position), readers[1..].iter().map(|reader| reader.get(position)));
        let combine = |total, next| reducer.call([total, next]).map(|it| it[0]);
        writer.set(position, if is_sum { wide_sum(ty, first, rest) } else { rest.try_fold(first, combine)? });
    }
    Ok(result)
}

/// For each position of the results, folds the inputs at one of the `sets` of positions.
fn fold(
    reducer: &mut ScalarFunction,
    inputs: &[Literal],
    initial: &[Literal],
    sizes: &[usize],
    sets: impl Iterator<Item: Iterator<Item = usize>>,
) -> Result<Vec<Literal>> {
    let readers: Vec<_> = inputs.iter().map(Reader::new).collect();
    let starts: Vec<_> = initial.iter().map(|it| Reader::new(it).get(0)).collect();
    let mut results: Vec<_> = initial.iter().map(|it| array::zeros(element_type(it), sizes)).collect();
    let mut writers: Vec<_> = results.iter_mut().map(Writer::new).collect();
    let (is_sum, mut totals) = (reducer.is_float_sum(), starts.clone());
    for (position, set) in sets.enumerate() {
        totals.copy_from_slice(&starts);
        if is_sum {
            totals[0] = wide_sum(element_type(&inputs[0]), starts[0], set.map(|at| readers[0].get(at)));
        } else {
            for at in set {
                let next = reducer.call(totals.iter().copied().chain(readers.iter().map(|reader| reader.get(at))))?;
                totals.copy_from_slice(next);
            }
        }
        writers.iter_mut().zip(&totals).for_each(|(writer, &total)| writer.set(position, total));
    }
    Ok(results)
}

fn wide_sum(ty: ElementType, first: Bits, rest: impl Iterator<Item = Bits>) -> Bits {
    let value = |bits| Scalar::from_bits(ty, bits).to_complex();
    let sum: Complex64 = rest.fold(value(first), |sum, bits| sum + value(bits));
    Scalar::Complex(sum).to_bits(ty)
}

pub(super) fn select_and_scatter(
    select: &mut ScalarFunction,
    combine: &mut ScalarFunction,
    [operand, source, initial]: [&Literal; 3],
    window: &[WindowDimension],
) -> Result<Literal> {
    let windows = Windows::new(&View::of(operand), window);
    let source = dynamic::resized(source, &windows.dims);
    let (values, sources) = (Reader::new(operand), Reader::new(&source));
    let mut result = super::movement::broadcast(initial, dims(operand), &[]);
    let mut writer = Writer::new(&mut result);
    for (position, index) in array::indices(&windows.dims).enumerate() {
        let mut chosen = None;
        for tap in windows.taps(&index) {
            match chosen {
                Some(best) if select.test([values.get(best), values.get(tap.input)])? => {}
                _ => chosen = Some(tap.input),
            }
        }
        if let Some(chosen) = chosen {
            writer.set(chosen, combine.call([writer.get(chosen), sources.get(position)])?[0]);
        }
    }
    Ok(result)
}
