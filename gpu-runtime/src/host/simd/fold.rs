//! Loops that fold a dense matrix along its rows or its columns.

use hlo_ir::BinaryOp;

use super::math::{Extremes, fma};
use super::{InstructionSet, multiversion};
use crate::kernel::Carrier;

/// Which of a matrix's dimensions is folded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FoldDirection {
    /// The inner one: each row becomes one element.
    WithinRows,
    /// The outer one: all rows become one.
    AcrossRows,
}

/// The extent of one fold.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fold {
    /// The elements that go into each result.
    pub length: usize,
    /// Whether the results already hold something, which is folded in too.
    pub accumulate: bool,
    /// Whether the second factor of a sum of products is one vector along the folded dimension.
    pub repeats_second: bool,
}

/// Fills its first argument from a matrix, and for a sum of products from a second one. Neither overlaps the results.
pub(crate) type FoldLoop = unsafe fn(&mut [u8], *const u8, *const u8, Fold);

/// A commutative and associative op.
trait Monoid {
    type T: Copy;
    const IDENTITY: Self::T;
    const HAS_FACTORS: bool = false;

    fn combine(a: Self::T, b: Self::T) -> Self::T;

    /// Folds one more element into `sum`. Only a sum of products reads the second.
    #[inline(always)]
    fn step<const FMA: bool>(sum: Self::T, a: Self::T, _: Self::T) -> Self::T {
        Self::combine(sum, a)
    }
}

#[inline(always)]
fn total<M: Monoid>(lanes: [M::T; 8]) -> M::T {
    let quarter: [M::T; 4] = std::array::from_fn(|lane| M::combine(lanes[lane], lanes[lane + 4]));
    M::combine(M::combine(quarter[0], quarter[2]), M::combine(quarter[1], quarter[3]))
}

/// # Safety
/// As [`FoldLoop`] says. The second matrix is the first again where there is none.
#[inline(always)]
unsafe fn within_rows<const FMA: bool, M: Monoid>(out: &mut [u8], a: *const u8, b: *const u8, fold: Fold) {
    const LANES: usize = 16;
    const HALF: usize = LANES / 2;
    const WAYS: usize = 4;
    let (rows, out) = (out.len() / size_of::<M::T>(), out.as_mut_ptr().cast::<M::T>());
    let step = |sums: &mut [M::T; LANES], a: [M::T; LANES], b: [M::T; LANES]| {
        (0..LANES).for_each(|lane| sums[lane] = M::step::<FMA>(sums[lane], a[lane], b[lane]));
    };
    // SAFETY: all reads are below `rows * fold.length`, and all writes below `rows`.
    unsafe {
        // A row of one short vector is spared the set-up for longer ones.
        if fold.length == HALF && !fold.accumulate {
            let (a, b) = (a.cast::<[M::T; HALF]>(), b.cast::<[M::T; HALF]>());
            for row in 0..rows {
                let (a, b) = (a.add(row).read(), b.add(if fold.repeats_second { 0 } else { row }).read());
                *out.add(row) = total::<M>(std::array::from_fn(|lane| M::step::<FMA>(M::IDENTITY, a[lane], b[lane])));
            }
            return;
        }
        for row in 0..rows {
            let (a, b) = (
                a.cast::<M::T>().add(row * fold.length),
                b.cast::<M::T>().add(if fold.repeats_second { 0 } else { row * fold.length }),
            );
            let mut sum = if fold.accumulate { *out.add(row) } else { M::IDENTITY };
            let (mut lanes, mut at) = ([M::IDENTITY; LANES], 0);
            if fold.length >= LANES * WAYS {
                let mut wide = [M::IDENTITY; LANES * WAYS];
                while at + LANES * WAYS <= fold.length {
                    for (lane, sum) in wide.iter_mut().enumerate() {
                        *sum = M::step::<FMA>(*sum, *a.add(at + lane), *b.add(at + lane));
                    }
                    at += LANES * WAYS;
                }
                // Hiding the lanes keeps the optimiser from splitting the loop above along the lines of this tree.
                let wide = std::hint::black_box(wide);
                for (lane, sum) in lanes.iter_mut().enumerate() {
                    let pair = |way: usize| M::combine(wide[way * LANES + lane], wide[(way + 1) * LANES + lane]);
                    *sum = M::combine(pair(0), pair(2));
                }
            }
            while at + LANES <= fold.length {
                step(&mut lanes, a.add(at).cast::<[M::T; LANES]>().read(), b.add(at).cast::<[M::T; LANES]>().read());
                at += LANES;
            }
            if at > 0 || fold.length >= HALF {
                let mut half = [M::IDENTITY; HALF];
                if at > 0 {
                    let lanes = std::hint::black_box(lanes);
                    half = std::array::from_fn(|lane| M::combine(lanes[lane], lanes[lane + HALF]));
                }
                if at + HALF <= fold.length {
                    half = std::array::from_fn(|lane| M::step::<FMA>(half[lane], *a.add(at + lane), *b.add(at + lane)));
                    at += HALF;
                }
                sum = M::combine(sum, total::<M>(half));
            }
            *out.add(row) = (at..fold.length).fold(sum, |sum, at| M::step::<FMA>(sum, *a.add(at), *b.add(at)));
        }
    }
}

/// # Safety
/// As for [`within_rows`].
#[inline(always)]
unsafe fn across_rows<const FMA: bool, M: Monoid>(out: &mut [u8], a: *const u8, b: *const u8, fold: Fold) {
    let (columns, out) = (out.len() / size_of::<M::T>(), out.as_mut_ptr().cast::<M::T>());
    // SAFETY: all reads are below `fold.length * columns`, and all writes below `columns`.
    unsafe {
        if !fold.accumulate {
            (0..columns).for_each(|column| *out.add(column) = M::IDENTITY);
        }
        for row in 0..fold.length {
            let (a, b) = (a.cast::<M::T>().add(row * columns), b.cast::<M::T>());
            if M::HAS_FACTORS && fold.repeats_second {
                (0..columns).for_each(|at| *out.add(at) = M::step::<FMA>(*out.add(at), *a.add(at), *b.add(row)));
            } else {
                (0..columns).for_each(|at| {
                    *out.add(at) = M::step::<FMA>(*out.add(at), *a.add(at), *b.wrapping_add(row * columns + at))
                });
            }
        }
    }
}

multiversion!(within_loop [M: Monoid] [M] (out: &mut [u8], a: *const u8, b: *const u8, fold: Fold) => within_rows);
multiversion!(across_loop [M: Monoid] [M] (out: &mut [u8], a: *const u8, b: *const u8, fold: Fold) => across_rows);

fn choose<M: Monoid>(set: InstructionSet, direction: FoldDirection) -> FoldLoop {
    match direction {
        FoldDirection::WithinRows => within_loop::<M>(set),
        FoldDirection::AcrossRows => across_loop::<M>(set),
    }
}

/// The loop that folds with `op`, for the ops and carriers that are common enough to have one.
pub(crate) fn fold(op: BinaryOp, carrier: Carrier, set: InstructionSet, direction: FoldDirection) -> Option<FoldLoop> {
    macro_rules! monoid {
        ($T:ty, $identity:expr, $combine:expr) => {{
            struct This;
            impl Monoid for This {
                type T = $T;
                const IDENTITY: $T = $identity;
                #[inline(always)]
                fn combine(a: $T, b: $T) -> $T {
                    $combine(a, b)
                }
            }
            choose::<This>(set, direction)
        }};
    }
    use BinaryOp::{Add, And, Maximum, Minimum, Or};
    Some(match (carrier, op) {
        (Carrier::F32, Add) => monoid!(f32, -0.0, std::ops::Add::add),
        (Carrier::F32, Maximum) => monoid!(f32, f32::NEG_INFINITY, Extremes::greater),
        (Carrier::F32, Minimum) => monoid!(f32, f32::INFINITY, Extremes::lesser),
        (Carrier::F64, Add) => monoid!(f64, -0.0, std::ops::Add::add),
        (Carrier::F64, Maximum) => monoid!(f64, f64::NEG_INFINITY, Extremes::greater),
        (Carrier::S32 | Carrier::U32, Add) => monoid!(u32, 0, u32::wrapping_add),
        (Carrier::S32 | Carrier::U32, And) => monoid!(u32, !0, std::ops::BitAnd::bitand),
        (Carrier::S32 | Carrier::U32, Or) => monoid!(u32, 0, std::ops::BitOr::bitor),
        (Carrier::S32, Maximum) => monoid!(i32, i32::MIN, i32::max),
        (Carrier::S32, Minimum) => monoid!(i32, i32::MAX, i32::min),
        _ => return None,
    })
}

/// The loop that sums the products of two `F32` matrices.
pub(crate) fn fold_of_products(set: InstructionSet, direction: FoldDirection) -> FoldLoop {
    struct Products;
    impl Monoid for Products {
        type T = f32;
        const IDENTITY: f32 = -0.0;
        const HAS_FACTORS: bool = true;

        #[inline(always)]
        fn combine(a: f32, b: f32) -> f32 {
            a + b
        }

        #[inline(always)]
        fn step<const FMA: bool>(sum: f32, a: f32, b: f32) -> f32 {
            fma::<FMA>(a, b, sum)
        }
    }
    choose::<Products>(set, direction)
}
