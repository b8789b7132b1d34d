//! Registers of 32-bit lanes, in the widths that x86-64 has.

use std::arch::x86_64::*;

use super::super::math::Extremes;

/// Lanes that are read as `f32` or as `u32`, as each operation says. A truth value is 0 or 1.
///
/// # Safety
/// Every function needs a processor that has the type's instructions, and pointers to as many elements as it uses.
pub(super) trait Lanes: Copy {
    const COUNT: usize;

    unsafe fn load(from: *const f32) -> Self;
    unsafe fn store(self, to: *mut f32);
    unsafe fn splat(value: f32) -> Self;
    unsafe fn sqrt(self) -> Self;
    unsafe fn multiply_add(self, factor: Self, term: Self) -> Self;
    unsafe fn select(self, a: Self, b: Self) -> Self;
    /// `P` is one of the `_CMP_` predicates.
    unsafe fn compare<const P: i32>(self, other: Self) -> Self;
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn subtract(self, other: Self) -> Self;
    unsafe fn multiply(self, other: Self) -> Self;
    unsafe fn divide(self, other: Self) -> Self;
    unsafe fn greater(self, other: Self) -> Self;
    unsafe fn lesser(self, other: Self) -> Self;
    unsafe fn and(self, other: Self) -> Self;
    unsafe fn or(self, other: Self) -> Self;
    unsafe fn xor(self, other: Self) -> Self;
    unsafe fn wrapping_add(self, other: Self) -> Self;
    unsafe fn wrapping_multiply(self, other: Self) -> Self;
    unsafe fn shift_left(self, other: Self) -> Self;
    unsafe fn shift_right(self, other: Self) -> Self;
}

/// Defines each function as one expression.
macro_rules! functions {
    ($($name:ident $([$($generic:tt)*])? ($($parameter:tt)*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        unsafe fn $name $(<$($generic)*>)? ($($parameter)*) $(-> $result)? {
            // SAFETY: the caller upholds the trait's contract.
            unsafe { $body }
        }
    )*};
}

/// Defines functions of two operands as `$intrinsic`, between `$into` and `$back`.
macro_rules! binary {
    ($into:expr, $back:expr; $($name:ident $intrinsic:expr,)*) => {
        functions!($($name(self, other: Self) -> Self = $back($intrinsic($into(self), $into(other)));)*);
    };
}

impl Lanes for __m512 {
    const COUNT: usize = 16;

    functions! {
        load(from: *const f32) -> Self = _mm512_loadu_ps(from);
        store(self, to: *mut f32) = _mm512_storeu_ps(to, self);
        splat(value: f32) -> Self = _mm512_set1_ps(value);
        sqrt(self) -> Self = _mm512_sqrt_ps(self);
        multiply_add(self, factor: Self, term: Self) -> Self = _mm512_fmadd_ps(self, factor, term);
        select(self, a: Self, b: Self) -> Self =
            _mm512_mask_blend_ps(_mm512_test_epi32_mask(_mm512_castps_si512(self), _mm512_castps_si512(self)), b, a);
        compare[const P: i32](self, other: Self) -> Self =
            _mm512_maskz_mov_ps(_mm512_cmp_ps_mask::<P>(self, other), Self::splat(f32::from_bits(1)));
        greater(self, other: Self) -> Self = _mm512_mask_add_ps(
            _mm512_range_ps::<0b0101>(self, other), _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(self, other), self, other);
        lesser(self, other: Self) -> Self = _mm512_mask_add_ps(
            _mm512_range_ps::<0b0100>(self, other), _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(self, other), self, other);
    }
    binary!(std::convert::identity, std::convert::identity;
        add _mm512_add_ps, subtract _mm512_sub_ps, multiply _mm512_mul_ps, divide _mm512_div_ps,
        and _mm512_and_ps, or _mm512_or_ps, xor _mm512_xor_ps,);
    binary!(_mm512_castps_si512, _mm512_castsi512_ps;
        wrapping_add _mm512_add_epi32, wrapping_multiply _mm512_mullo_epi32,
        shift_left _mm512_sllv_epi32, shift_right _mm512_srlv_epi32,);
}

impl Lanes for __m256 {
    const COUNT: usize = 8;

    functions! {
        load(from: *const f32) -> Self = _mm256_loadu_ps(from);
        store(self, to: *mut f32) = _mm256_storeu_ps(to, self);
        splat(value: f32) -> Self = _mm256_set1_ps(value);
        sqrt(self) -> Self = _mm256_sqrt_ps(self);
        multiply_add(self, factor: Self, term: Self) -> Self = _mm256_fmadd_ps(self, factor, term);
        select(self, a: Self, b: Self) -> Self = _mm256_blendv_ps(b, a, self.shift_left(Self::splat(f32::from_bits(31))));
        compare[const P: i32](self, other: Self) -> Self = _mm256_cmp_ps::<P>(self, other).and(Self::splat(f32::from_bits(1)));
        greater(self, other: Self) -> Self = _mm256_blendv_ps(
            _mm256_max_ps(self, other).and(_mm256_max_ps(other, self)), self.add(other), _mm256_cmp_ps::<_CMP_UNORD_Q>(self, other));
        lesser(self, other: Self) -> Self = _mm256_blendv_ps(
            _mm256_min_ps(self, other).or(_mm256_min_ps(other, self)), self.add(other), _mm256_cmp_ps::<_CMP_UNORD_Q>(self, other));
    }
    binary!(std::convert::identity, std::convert::identity;
        add _mm256_add_ps, subtract _mm256_sub_ps, multiply _mm256_mul_ps, divide _mm256_div_ps,
        and _mm256_and_ps, or _mm256_or_ps, xor _mm256_xor_ps,);
    binary!(_mm256_castps_si256, _mm256_castsi256_ps;
        wrapping_add _mm256_add_epi32, wrapping_multiply _mm256_mullo_epi32,
        shift_left _mm256_sllv_epi32, shift_right _mm256_srlv_epi32,);
}

impl Lanes for f32 {
    const COUNT: usize = 1;

    functions! {
        load(from: *const f32) -> Self = *from;
        store(self, to: *mut f32) = *to = self;
        splat(value: f32) -> Self = value;
        sqrt(self) -> Self = f32::sqrt(self);
        multiply_add(self, factor: Self, term: Self) -> Self = self.mul_add(factor, term);
        select(self, a: Self, b: Self) -> Self = if self.to_bits() != 0 { a } else { b };
        compare[const P: i32](self, other: Self) -> Self = _mm256_cvtss_f32(_mm256_set1_ps(self).compare::<P>(_mm256_set1_ps(other)));
    }
    binary!(std::convert::identity, std::convert::identity;
        add std::ops::Add::add, subtract std::ops::Sub::sub, multiply std::ops::Mul::mul, divide std::ops::Div::div,
        greater Extremes::greater, lesser Extremes::lesser,);
    binary!(f32::to_bits, f32::from_bits;
        and std::ops::BitAnd::bitand, or std::ops::BitOr::bitor, xor std::ops::BitXor::bitxor,
        wrapping_add u32::wrapping_add, wrapping_multiply u32::wrapping_mul,
        shift_left u32::unbounded_shl, shift_right u32::unbounded_shr,);
}
