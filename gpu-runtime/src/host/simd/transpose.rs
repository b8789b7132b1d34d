//! Transposes small blocks of four-byte elements in registers.

use super::InstructionSet;

/// The side of a block.
pub(crate) const TRANSPOSE_BLOCK: usize = 8;

/// Writes the 8 elements at each of `rows` down a column of `target`, whose rows are `stride` elements apart, and
/// does so for `count` blocks that follow each other along `rows`.
///
/// # Safety
/// All those elements must be valid, the target must not overlap the rows, and the processor must have `set`.
#[inline]
pub(crate) unsafe fn transpose_block(
    set: InstructionSet,
    rows: [*const u32; 8],
    target: *mut u32,
    stride: isize,
    count: usize,
) {
    #[cfg(target_arch = "x86_64")]
    if set >= InstructionSet::Avx2 {
        // SAFETY: as the caller promises.
        return unsafe { with_avx2(rows, target, stride, count) };
    }
    let _ = set;
    for line in 0..count * TRANSPOSE_BLOCK {
        for (column, row) in rows.iter().enumerate() {
            // SAFETY: as the caller promises.
            unsafe { *target.offset(line as isize * stride).add(column) = *row.add(line) };
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn with_avx2(rows: [*const u32; 8], target: *mut u32, stride: isize, count: usize) {
    use std::arch::x86_64::{
        _mm256_loadu2_m128, _mm256_shuffle_ps, _mm256_storeu_ps, _mm256_unpackhi_ps, _mm256_unpacklo_ps,
    };
    // Each register holds four elements of a row and of the row four further on, so no shuffle crosses its halves.
    for first in (0..count * TRANSPOSE_BLOCK).step_by(4) {
        // SAFETY: as the caller promises.
        unsafe {
            let load = |row: usize| _mm256_loadu2_m128(rows[row + 4].add(first).cast(), rows[row].add(first).cast());
            let (a, b, c, d) = (load(0), load(1), load(2), load(3));
            let (low, high) = (
                [_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d)],
                [_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d)],
            );
            let store =
                |line: usize, value| _mm256_storeu_ps(target.offset((first + line) as isize * stride).cast(), value);
            store(0, _mm256_shuffle_ps::<0x44>(low[0], low[1]));
            store(1, _mm256_shuffle_ps::<0xee>(low[0], low[1]));
            store(2, _mm256_shuffle_ps::<0x44>(high[0], high[1]));
            store(3, _mm256_shuffle_ps::<0xee>(high[0], high[1]));
        }
    }
}
