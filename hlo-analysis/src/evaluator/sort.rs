//! `sort` and `topk`. Both are stable.

use hlo_ir::{ComparisonType, Dims, ElementType, Literal};

use super::array::{self, Bits, Reader, View, Writer, dims, element_type};
use super::function::ScalarFunction;
use super::{Result, dynamic, element};

/// The positions of each line of an array along `dimension`.
pub(super) fn lines(sizes: &[usize], dimension: usize) -> impl Iterator<Item = Vec<usize>> + use<> {
    let line = View::whole(sizes).along(&[dimension]);
    let starts = View::whole(sizes).along(&array::others(sizes.len(), &[dimension])).positions();
    starts.map(move |start| View { start: start as isize, ..line.clone() }.positions().collect())
}

pub(super) fn sort(less: &mut ScalarFunction, operands: &[Literal], dimension: usize) -> Result<Vec<Literal>> {
    let (sizes, operands) = dynamic::crop_alike(operands);
    let readers: Vec<_> = operands.iter().map(Reader::new).collect();
    let mut results = operands.clone();
    let mut writers: Vec<_> = results.iter_mut().map(Writer::new).collect();
    for line in lines(&sizes, dimension) {
        let sorted = merge_sort(line.clone(), |a, b| less.test(readers.iter().flat_map(|it| [it.get(a), it.get(b)])))?;
        for (writer, reader) in writers.iter_mut().zip(&readers) {
            line.iter().zip(&sorted).for_each(|(&to, &from)| writer.set(to, reader.get(from)));
        }
    }
    Ok(results)
}

/// The standard library's sorts may panic on a relation that is not an order, which a module is free to give.
fn merge_sort(mut items: Vec<usize>, mut less: impl FnMut(usize, usize) -> Result<bool>) -> Result<Vec<usize>> {
    let mut width = 1;
    while width < items.len() {
        let mut merged = Vec::with_capacity(items.len());
        for pair in items.chunks(2 * width) {
            let (mut left, mut right) = pair.split_at(width.min(pair.len()));
            while let (Some(&a), Some(&b)) = (left.first(), right.first()) {
                let side = if less(b, a)? { &mut right } else { &mut left };
                merged.extend(side.split_off_first());
            }
            merged.extend(left.iter().chain(right));
        }
        (items, width) = (merged, 2 * width);
    }
    Ok(items)
}

/// Floats are in their total order, where NaN lies beyond the infinity of its sign.
pub(super) fn top_k(operand: &Literal, k: usize, largest: bool) -> Literal {
    let (ty, reader) = (element_type(operand), Reader::new(operand));
    let mut sizes = Dims::from_slice(dims(operand));
    let last = sizes.len() - 1;
    let length = sizes[last];
    sizes[last] = k.min(length);
    let order = |a, b| element::order(ty, Some(ComparisonType::TotalOrder), reader.get(a), reader.get(b));
    let ahead = if largest { std::cmp::Ordering::Greater } else { std::cmp::Ordering::Less };
    let best = |line| merge_sort(line, |a, b| Ok(order(a, b) == Some(ahead))).into_iter().flatten().take(k);
    let chosen: Vec<_> = lines(dims(operand), last).flat_map(best).collect();
    Literal::tuple([
        array::from_bits(ty, &sizes, chosen.iter().map(|&position| reader.get(position))),
        array::from_bits(ElementType::S32, &sizes, chosen.iter().map(|position| (position % length) as Bits)),
    ])
}
