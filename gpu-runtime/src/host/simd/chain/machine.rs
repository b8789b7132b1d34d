//! The loop over a chain's links.

use std::arch::x86_64::{__m256, __m512, _CMP_EQ_OQ, _CMP_GE_OQ, _CMP_GT_OQ, _CMP_LE_OQ, _CMP_LT_OQ, _CMP_NEQ_UQ};

use hlo_ir::Direction;

use super::lanes::Lanes;
use super::{Code, Link};
use crate::host::memory::Address;

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
pub(super) unsafe fn avx512(links: &[Link], bases: *const Address, count: usize) {
    // SAFETY: the caller gives operands of `count` elements.
    unsafe {
        let done = run::<__m512, 8>(links, bases, 0, count);
        let done = run::<__m512, 2>(links, bases, done, count);
        if done < count {
            remainder(links, bases, done, count);
        }
    }
}

#[target_feature(enable = "avx2,fma")]
pub(super) unsafe fn avx2(links: &[Link], bases: *const Address, count: usize) {
    // SAFETY: as above.
    unsafe { if count < 64 { remainder(links, bases, 0, count) } else { wide_avx2(links, bases, count) } }
}

#[inline(never)]
#[target_feature(enable = "avx2,fma")]
unsafe fn wide_avx2(links: &[Link], bases: *const Address, count: usize) {
    // SAFETY: as above.
    unsafe { remainder(links, bases, run::<__m256, 8>(links, bases, 0, count), count) }
}

#[inline(never)]
#[target_feature(enable = "avx2,fma")]
unsafe fn remainder(links: &[Link], bases: *const Address, done: usize, count: usize) {
    // SAFETY: as above.
    unsafe { run::<f32, 1>(links, bases, run::<__m256, 1>(links, bases, done, count), count) };
}

/// Runs as many blocks of `N` vectors from `start` on as fit below `count`, and returns where they end.
#[inline(always)]
unsafe fn run<V: Lanes, const N: usize>(
    links: &[Link],
    bases: *const Address,
    mut start: usize,
    count: usize,
) -> usize {
    // SAFETY: each block lies below `count`, and the callers have the instructions.
    unsafe {
        while start + N * V::COUNT <= count {
            let mut block = [V::splat(0.0); N];
            for link in links {
                macro_rules! address {
                    ($number:literal) => {{
                        let operand = &link.operands[$number];
                        (*bases.add(operand.base as usize))
                            .plus(operand.offset as usize)
                            .cast::<f32>()
                            .add(start * usize::from(operand.advances))
                    }};
                }
                /// Evaluates `$body` with `$name` as an operand's vector `$at`, which is a loop's variable.
                macro_rules! with {
                    ($at:ident, [$($bound:tt)*], [], $x:ident => $body:expr) => {
                        for $at in 0..N {
                            $($bound)*
                            let $x = block[$at];
                            block[$at] = $body;
                        }
                    };
                    ($at:ident, [$($bound:tt)*], [$name:ident $number:literal $($rest:tt)*], $x:ident => $body:expr) => {{
                        let address = address!($number);
                        if link.operands[$number].is_scalar {
                            let $name = V::splat(*address);
                            with!($at, [$($bound)*], [$($rest)*], $x => $body)
                        } else {
                            with!($at, [$($bound)* let $name = V::load(address.add($at * V::COUNT));], [$($rest)*], $x => $body)
                        }
                    }};
                }
                macro_rules! set {
                    (|$x:ident| $body:expr) => { with!(at, [], [], $x => $body) };
                    (|$x:ident, $a:ident| $body:expr) => { with!(at, [], [$a 0], $x => $body) };
                    (|$x:ident, $a:ident, $b:ident| $body:expr) => { with!(at, [], [$a 0 $b 1], $x => $body) };
                }
                let sign = V::splat(-0.0);
                match link.code {
                    Code::Load => set!(|_x, a| a),
                    Code::Store => {
                        let address = address!(0);
                        for (at, vector) in block.iter().enumerate() {
                            vector.store(address.add(at * V::COUNT));
                        }
                    }
                    Code::Negate => set!(|x| x.xor(sign)),
                    Code::Abs => set!(|x| x.and(V::splat(f32::from_bits(u32::MAX >> 1)))),
                    Code::Sqrt => set!(|x| x.sqrt()),
                    Code::Square => set!(|x| x.multiply(x)),
                    Code::Add => set!(|x, a| x.add(a)),
                    Code::Subtract => set!(|x, a| x.subtract(a)),
                    Code::SubtractFrom => set!(|x, a| a.subtract(x)),
                    Code::Multiply => set!(|x, a| x.multiply(a)),
                    Code::Divide => set!(|x, a| x.divide(a)),
                    Code::DivideInto => set!(|x, a| a.divide(x)),
                    Code::Maximum => set!(|x, a| x.greater(a)),
                    Code::Minimum => set!(|x, a| x.lesser(a)),
                    Code::MultiplyAdd => set!(|x, a, b| x.multiply_add(a, b)),
                    Code::MultiplySubtract => set!(|x, a, b| x.multiply_add(a, b.xor(sign))),
                    Code::AddProduct => set!(|x, a, b| a.multiply_add(b, x)),
                    Code::SubtractProduct => set!(|x, a, b| a.xor(sign).multiply_add(b, x)),
                    Code::Compare(Direction::Eq) => set!(|x, a| x.compare::<_CMP_EQ_OQ>(a)),
                    Code::Compare(Direction::Ne) => set!(|x, a| x.compare::<_CMP_NEQ_UQ>(a)),
                    Code::Compare(Direction::Lt) => set!(|x, a| x.compare::<_CMP_LT_OQ>(a)),
                    Code::Compare(Direction::Le) => set!(|x, a| x.compare::<_CMP_LE_OQ>(a)),
                    Code::Compare(Direction::Gt) => set!(|x, a| x.compare::<_CMP_GT_OQ>(a)),
                    Code::Compare(Direction::Ge) => set!(|x, a| x.compare::<_CMP_GE_OQ>(a)),
                    Code::Choose => set!(|x, a, b| x.select(a, b)),
                    Code::KeepIf => set!(|x, a, b| a.select(x, b)),
                    Code::KeepUnless => set!(|x, a, b| a.select(b, x)),
                    Code::And => set!(|x, a| x.and(a)),
                    Code::Or => set!(|x, a| x.or(a)),
                    Code::Xor => set!(|x, a| x.xor(a)),
                    Code::WrappingAdd => set!(|x, a| x.wrapping_add(a)),
                    Code::WrappingMultiply => set!(|x, a| x.wrapping_multiply(a)),
                    Code::ShiftLeft => set!(|x, a| x.shift_left(a)),
                    Code::FunnelShift => set!(|x, a, b| x.shift_left(a).or(x.shift_right(b))),
                    Code::ShiftRight => set!(|x, a| x.shift_right(a)),
                }
            }
            start += N * V::COUNT;
        }
    }
    start
}
