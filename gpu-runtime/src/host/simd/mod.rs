//! Vector loops, compiled once for each instruction set and chosen at run time.

mod chain;
mod convert;
mod double;
mod elementwise;
mod fold;
mod math;
mod runs;
mod transpose;

pub(crate) use chain::{BLOCK_BYTES, ChainLoop, Code, Link, Operand, chain_loop};
pub(crate) use convert::{conversion, decoder, encoder, narrowing, pairing, rounder, widening};
pub(crate) use elementwise::{MultiplyAdd, binary, comparison, funnel_shift, multiply_add, selection, unary};
pub(crate) use fold::{Fold, FoldDirection, FoldLoop, fold, fold_of_products};
pub(crate) use math::{Extremes, fma};
pub(crate) use runs::{copy_run, fill_run};
pub(crate) use transpose::{TRANSPOSE_BLOCK, transpose_block};

/// The vector instructions that host kernels use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum InstructionSet {
    /// Whatever every processor of the architecture has.
    Portable,
    /// AVX2 with FMA.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
}

impl InstructionSet {
    /// The widest that this processor has.
    pub fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") && has!("fma") {
                let wide = has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
                return if wide { Self::Avx512 } else { Self::Avx2 };
            }
        }
        Self::Portable
    }

    /// The set whose vectors suit arrays of `length`, and which gives the same results.
    pub(crate) fn for_length(self, length: usize) -> Self {
        if length < 16 { self.min(Self::Avx2) } else { self }
    }

    /// The name on the command line.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }
}

/// Whether every processor of the architecture multiplies and adds in one step.
pub(crate) const PORTABLE_FMA: bool = cfg!(target_arch = "aarch64");

/// Defines `$pick`, which returns `$body` as compiled for an instruction set. `$body` must be inlined, and its first
/// generic argument says whether a fused multiply-add is at hand.
macro_rules! multiversion {
    ($pick:ident [$($declared:tt)*] [$($generic:tt)*] ($($name:ident: $type:ty),*) => $body:ident) => {
        fn $pick<$($declared)*>(set: $crate::InstructionSet) -> unsafe fn($($type),*) {
            unsafe fn portable<$($declared)*>($($name: $type),*) {
                // SAFETY: the caller upholds the contract of the body.
                unsafe { $body::<{ $crate::host::simd::PORTABLE_FMA }, $($generic)*>($($name),*) }
            }
            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx2,fma")]
            unsafe fn avx2<$($declared)*>($($name: $type),*) {
                // SAFETY: as above.
                unsafe { $body::<true, $($generic)*>($($name),*) }
            }
            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
            unsafe fn avx512<$($declared)*>($($name: $type),*) {
                // SAFETY: as above.
                unsafe { $body::<true, $($generic)*>($($name),*) }
            }
            match set {
                #[cfg(target_arch = "x86_64")]
                $crate::InstructionSet::Avx2 => avx2::<$($generic)*>,
                #[cfg(target_arch = "x86_64")]
                $crate::InstructionSet::Avx512 => avx512::<$($generic)*>,
                _ => portable::<$($generic)*>,
            }
        }
    };
}
pub(crate) use multiversion;

/// Fills its first argument from up to three operands, each as long as it or one element, and none overlapping it.
pub(crate) type MapLoop = unsafe fn(&mut [u8], *const u8, *const u8, *const u8);

/// The forms of one elementwise op.
#[derive(Clone, Copy)]
pub(crate) struct Map(fn(InstructionSet, u8) -> (MapLoop, u8));

impl Map {
    /// A loop that takes as many as it can of the operands in the bit set `scalars` as one element, and which those are.
    pub fn choose(self, set: InstructionSet, scalars: u8) -> (MapLoop, u8) {
        self.0(set, scalars)
    }
}

/// A function of up to three elements. Unused operands are `()`.
trait Element {
    type A: Copy;
    type B: Copy;
    type C: Copy;
    type Out: Copy;

    fn apply<const FMA: bool>(a: Self::A, b: Self::B, c: Self::C) -> Self::Out;

    /// Whether `apply` is wrong for these rare operands, so that `exact` must serve.
    #[inline(always)]
    fn is_hard(_: Self::A, _: Self::B) -> bool {
        false
    }

    fn exact(a: Self::A, b: Self::B, c: Self::C) -> Self::Out {
        Self::apply::<false>(a, b, c)
    }
}

/// # Safety
/// As [`MapLoop`] says, with all pointers aligned to their elements.
#[inline(always)]
unsafe fn map_body<const FMA: bool, E: Element, const SCALARS: u8>(
    out: &mut [u8],
    a: *const u8,
    b: *const u8,
    c: *const u8,
) {
    let count = out.len() / size_of::<E::Out>();
    let (out, a, b, c) = (out.as_mut_ptr().cast::<E::Out>(), a.cast::<E::A>(), b.cast::<E::B>(), c.cast::<E::C>());
    let at = |operand: u8, position: usize| if SCALARS >> operand & 1 == 1 { 0 } else { position };
    // SAFETY: each operand has an element at each position that `at` gives.
    unsafe {
        let mut any_hard = false;
        for i in 0..count {
            let (a, b, c) = (*a.add(at(0, i)), *b.add(at(1, i)), *c.add(at(2, i)));
            *out.add(i) = E::apply::<FMA>(a, b, c);
            any_hard |= E::is_hard(a, b);
        }
        if any_hard {
            for i in 0..count {
                let (a, b, c) = (*a.add(at(0, i)), *b.add(at(1, i)), *c.add(at(2, i)));
                if E::is_hard(a, b) {
                    *out.add(i) = E::exact(a, b, c);
                }
            }
        }
    }
}

multiversion!(vector_loop [E: Element, const SCALARS: u8] [E, SCALARS]
    (out: &mut [u8], a: *const u8, b: *const u8, c: *const u8) => map_body);

/// The one form of an op that gains nothing from vectors.
fn scalar_loop<E: Element, const SCALARS: u8>(_: InstructionSet) -> MapLoop {
    map_body::<false, E, SCALARS>
}

/// The [`Map`] of a closure. The list names the sets of scalar operands that get loops of their own, best first.
macro_rules! map {
    ($pick:ident $forms:tt |$a:ident: $A:ty| $($rest:tt)*) => { map!($pick $forms |$a: $A, _b: (), _c: ()| $($rest)*) };
    ($pick:ident $forms:tt |$a:ident: $A:ty, $b:ident: $B:ty| $($rest:tt)*) => {
        map!($pick $forms |$a: $A, $b: $B, _c: ()| $($rest)*)
    };
    ($pick:ident [$($form:literal)*] |$a:ident: $A:ty, $b:ident: $B:ty, $c:ident: $C:ty| -> $Out:ty $body:block
        $(unless ($hard:expr) $exact:block)?) => {{
        struct This;
        impl $crate::host::simd::Element for This {
            type A = $A;
            type B = $B;
            type C = $C;
            type Out = $Out;
            #[inline(always)]
            fn apply<const FMA: bool>($a: $A, $b: $B, $c: $C) -> $Out $body
            $(
                #[inline(always)]
                fn is_hard($a: $A, $b: $B) -> bool { $hard }
                fn exact($a: $A, $b: $B, $c: $C) -> $Out $exact
            )?
        }
        $crate::host::simd::Map(|set, _scalars| {
            $(if _scalars & $form == $form {
                return ($crate::host::simd::$pick::<This, $form>(set), $form);
            })*
            ($crate::host::simd::$pick::<This, 0>(set), 0)
        })
    }};
}
use map;
