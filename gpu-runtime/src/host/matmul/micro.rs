//! The innermost loop of a matrix product: a few rows by a few vectors, held in registers.

use crate::InstructionSet;

/// The most rows of a block.
pub(super) const ROWS: usize = 6;

/// One block's operands.
pub(super) struct Block<'a> {
    pub lhs_rows: [*const f32; ROWS],
    pub rhs: *const f32,
    pub out_rows: [*mut f32; ROWS],
    /// For each step of the sum, where it reads a row of the left operand, and the right operand.
    pub lhs_offsets: &'a [isize],
    pub rhs_offsets: &'a [isize],
    /// Whether to add to the output rather than replace it.
    pub accumulate: bool,
}

pub(super) type MicroKernel = unsafe fn(&Block);

/// The kernels of one instruction set.
#[derive(Clone, Copy)]
pub(super) struct Family {
    pub lanes: usize,
    /// By the number of vectors and then of rows, each less one.
    pub kernels: &'static [[MicroKernel; ROWS]],
}

impl Family {
    pub fn of(set: InstructionSet) -> Self {
        macro_rules! family {
            ($kernel:ident, $lanes:literal, $($vectors:literal)*) => {
                Self { lanes: $lanes, kernels: &[$([
                    $kernel::<1, $vectors>, $kernel::<2, $vectors>, $kernel::<3, $vectors>,
                    $kernel::<4, $vectors>, $kernel::<5, $vectors>, $kernel::<6, $vectors>,
                ],)*] }
            };
        }
        match set {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 => family!(avx512, 16, 1 2 3 4),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => family!(avx2, 8, 1 2),
            _ => family!(portable, 4, 1 2),
        }
    }

    /// The columns of the widest block.
    pub fn panel_width(self) -> usize {
        self.lanes * self.kernels.len()
    }
}

/// Defines a kernel from a vector's operations.
macro_rules! micro_kernel {
    ($(#[$attribute:meta])* $name:ident, $lanes:literal, $splat:expr, $load:expr, $store:expr, $add:expr, $multiply_add:expr) => {
        $(#[$attribute])*
        unsafe fn $name<const R: usize, const V: usize>(block: &Block) {
            // SAFETY: the caller gives `R` valid rows of `V` vectors, and offsets that stay within the operands.
            unsafe {
                let mut sums = [[$splat(0.0); V]; R];
                for row in &block.out_rows[..R] {
                    crate::host::memory::Address::new(*row).prefetch(V * $lanes * size_of::<f32>());
                }
                for (&lhs, &rhs) in block.lhs_offsets.iter().zip(block.rhs_offsets) {
                    let mut vectors = [$splat(0.0); V];
                    for v in 0..V {
                        vectors[v] = $load(block.rhs.offset(rhs).add(v * $lanes));
                    }
                    for r in 0..R {
                        let factor = $splat(*block.lhs_rows[r].wrapping_offset(lhs));
                        for v in 0..V {
                            sums[r][v] = $multiply_add(factor, vectors[v], sums[r][v]);
                        }
                    }
                }
                for r in 0..R {
                    for v in 0..V {
                        let out = block.out_rows[r].add(v * $lanes);
                        $store(out, if block.accumulate { $add($load(out), sums[r][v]) } else { sums[r][v] });
                    }
                }
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{
    _mm256_add_ps, _mm256_fmadd_ps, _mm256_loadu_ps, _mm256_set1_ps, _mm256_storeu_ps, _mm512_add_ps, _mm512_fmadd_ps,
    _mm512_loadu_ps, _mm512_set1_ps, _mm512_storeu_ps,
};

micro_kernel!(
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f")]
    avx512,
    16,
    _mm512_set1_ps,
    _mm512_loadu_ps,
    _mm512_storeu_ps,
    _mm512_add_ps,
    _mm512_fmadd_ps
);

micro_kernel!(
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma")]
    avx2,
    8,
    _mm256_set1_ps,
    _mm256_loadu_ps,
    _mm256_storeu_ps,
    _mm256_add_ps,
    _mm256_fmadd_ps
);

micro_kernel!(portable, 4, Quad::splat, Quad::load, Quad::store, Quad::add, Quad::multiply_add);

/// Four lanes, which the optimiser keeps in one register on any processor that has vectors.
#[derive(Clone, Copy)]
struct Quad([f32; 4]);

impl Quad {
    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([value; 4])
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller gives four valid elements.
        Self(unsafe { from.cast::<[f32; 4]>().read() })
    }

    #[inline(always)]
    unsafe fn store(to: *mut f32, value: Self) {
        // SAFETY: the caller gives four valid elements.
        unsafe { to.cast::<[f32; 4]>().write(value.0) }
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane] + other.0[lane]))
    }

    #[inline(always)]
    fn multiply_add(self, factor: Self, sum: Self) -> Self {
        use crate::host::simd::{PORTABLE_FMA, fma};
        Self(std::array::from_fn(|lane| fma::<PORTABLE_FMA>(self.0[lane], factor.0[lane], sum.0[lane])))
    }
}
