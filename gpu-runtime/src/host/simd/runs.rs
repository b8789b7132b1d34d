//! Copies and fills of short runs, for which a call to `memcpy` would cost more than the work.

/// From here on the C library does better.
const LONG_BYTES: usize = 1024;

/// Calls `$body` with `$N` the greatest of the sizes that is at most `$count`, for pieces that cover `0..$count`.
/// The last piece may overlap the one before.
macro_rules! in_pieces {
    ($count:expr, [$($size:literal)*], |$N:ident, $at:ident| $body:expr) => {
        $(if $count >= $size {
            const $N: usize = $size;
            let mut next = 0;
            while next < $count {
                let $at = next.min($count - $N);
                $body;
                next += $N;
            }
        } else)* {}
    };
}

/// # Safety
/// Both runs must be valid, and either be apart or be the same.
#[inline(always)]
pub(crate) unsafe fn copy_run<T>(target: *mut T, source: *const T, count: usize) {
    let (target, source, bytes) = (target.cast::<u8>(), source.cast::<u8>(), count * size_of::<T>());
    // SAFETY: as the caller promises.
    unsafe {
        if bytes >= LONG_BYTES {
            return std::ptr::copy(source, target, bytes);
        }
        in_pieces!(bytes, [64 32 16 8 4 1], |N, at| target.add(at).cast::<[u8; N]>().write(source.add(at).cast::<[u8; N]>().read()));
    }
}

/// # Safety
/// The run must be valid.
#[inline(always)]
pub(crate) unsafe fn fill_run<T: Copy>(target: *mut T, value: T, count: usize) {
    // SAFETY: as the caller promises.
    unsafe {
        in_pieces!(count, [16 8 4 1], |N, at| target.add(at).cast::<[T; N]>().write([value; N]));
    }
}
