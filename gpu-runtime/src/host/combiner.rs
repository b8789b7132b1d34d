//! Combines runs of elements into others, for scatters and for collectives that reduce.

use hlo_ir::BinaryOp;

use super::InstructionSet;
use super::memory::Address;
use super::simd::{self, Extremes, Fold, FoldDirection, FoldLoop};
use super::tile::VectorFunction;
use crate::error::Unsupported;
use crate::kernel::{Carrier, Function};

pub(super) struct Combiner {
    method: Method,
    /// For the commonest combiners, a form for single elements.
    pub scalar: Option<ScalarLoop>,
    /// The bytes of an element of each array that is written, and then of each that is read.
    pub widths: Vec<usize>,
}

/// Combines the elements of the second array into the first, at these pairs of positions in them, in order.
pub(super) type ScalarLoop = unsafe fn(Address, Address, &[[usize; 2]]);

enum Method {
    Overwrite,
    Fold(FoldLoop),
    General(VectorFunction),
}

impl Combiner {
    pub fn new(function: &Function, set: InstructionSet) -> Result<Self, Unsupported> {
        let first = function.inputs[0];
        let is_native = first.width == first.carrier.size_bytes() && first.part_count == 1;
        let fold = function
            .as_fold()
            .filter(|_| is_native)
            .and_then(|op| simd::fold(op, first.carrier, set, FoldDirection::AcrossRows));
        let widths = function.array_widths();
        let method = match fold {
            Some(run) => Method::Fold(run),
            None if function.yields_second() && widths[..widths.len() / 2] == widths[widths.len() / 2..] => {
                Method::Overwrite
            }
            None => Method::General(VectorFunction::in_place(function, set)?),
        };
        macro_rules! scalar {
            ($T:ty, $combine:expr) => {
                Some(
                    (|target, source, pairs| {
                        for &[to, from] in pairs {
                            // SAFETY: the caller gives valid positions.
                            unsafe {
                                *target.cast::<$T>().add(to) =
                                    $combine(*target.cast::<$T>().add(to), *source.cast::<$T>().add(from))
                            };
                        }
                    }) as ScalarLoop,
                )
            };
        }
        let scalar = match (&method, function.as_fold(), first.carrier, &widths[..]) {
            (Method::Overwrite, .., [4, 4]) => scalar!(u32, |_, new| new),
            (Method::Fold(_), Some(BinaryOp::Add), Carrier::F32, _) => scalar!(f32, std::ops::Add::add),
            (Method::Fold(_), Some(BinaryOp::Add), Carrier::F64, _) => scalar!(f64, std::ops::Add::add),
            (Method::Fold(_), Some(BinaryOp::Add), Carrier::S32 | Carrier::U32, _) => scalar!(u32, u32::wrapping_add),
            (_, Some(BinaryOp::Add), Carrier::S64 | Carrier::U64, _) => scalar!(u64, u64::wrapping_add),
            (Method::Fold(_), Some(BinaryOp::Maximum), Carrier::F32, _) => scalar!(f32, Extremes::greater),
            (Method::Fold(_), Some(BinaryOp::Minimum), Carrier::F32, _) => scalar!(f32, Extremes::lesser),
            _ => None,
        };
        Ok(Self { method, scalar, widths })
    }

    /// Combines `count` elements of the second half of `arrays` into the first.
    ///
    /// # Safety
    /// The arrays must have those elements and be apart, and nothing else may use the first half meanwhile.
    #[inline]
    pub unsafe fn run(&self, arrays: &[Address], count: usize) {
        // SAFETY: as the caller promises.
        unsafe {
            match &self.method {
                Method::Fold(run) => {
                    let fold = Fold { length: 1, accumulate: true, repeats_second: false };
                    run(arrays[0].slice_mut(count * self.widths[0]), arrays[1].cast(), arrays[1].cast(), fold);
                }
                Method::Overwrite => {
                    for ((target, &source), width) in arrays.iter().zip(&arrays[arrays.len() / 2..]).zip(&self.widths) {
                        target.copy_from(source, count * width);
                    }
                }
                Method::General(function) => function.run(arrays, count),
            }
        }
    }
}
