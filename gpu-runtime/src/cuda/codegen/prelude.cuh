// What every kernel may use. It includes nothing, since NVRTC comes without headers.

typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#define INLINE static __device__ __forceinline__

#ifdef __CUDACC_RTC__
INLINE f32 decode_f16(u32 bits) {
  f32 x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((u16)bits));
  return x;
}
INLINE u32 encode_f16(f32 x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
#endif

#if __CUDA_ARCH__ >= 800
INLINE u32 encode_bf16(f32 x) {
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
INLINE f32 float_maximum(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
INLINE f32 float_minimum(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#else
INLINE u32 encode_bf16(f32 x) {
  const u32 bits = __float_as_uint(x);
  return (x != x ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
}
#endif

// Elements that move in one instruction.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };

INLINE f32 decode_bf16(u32 bits) { return __uint_as_float(bits << 16); }

INLINE f64 f64_of_bits(u64 bits) { return __longlong_as_double((s64)bits); }
INLINE u64 bits_of_f64(f64 x) { return (u64)__double_as_longlong(x); }
INLINE f64 power_of_two(s32 exponent) { return f64_of_bits((u64)(exponent + 1023) << 52); }

enum Specials { Ieee, AllOnesNan, NegativeZeroNan, Finite, UnsignedNoZero };

// The rarer narrow floats. GREATEST is the pattern of the greatest finite value.
template <int EXPONENT, int MANTISSA, int BIAS, Specials SPECIALS, u32 GREATEST> struct Format {
  static constexpr u32 SIGN = 1u << (EXPONENT + MANTISSA), ONES = SIGN - 1;

  INLINE f32 decode(u32 bits) {
    const u32 magnitude = bits & ONES, fraction = magnitude & ((1u << MANTISSA) - 1);
    const s32 exponent = magnitude >> MANTISSA;
    const bool negative = (bits & SIGN) && SPECIALS != UnsignedNoZero;
    const u32 sign = negative ? 0x80000000u : 0;
    if (magnitude > GREATEST) return __uint_as_float(sign | (SPECIALS == Ieee && !fraction ? 0x7f800000u : 0x7fc00000u));
    if (SPECIALS == NegativeZeroNan && negative && !magnitude) return __uint_as_float(sign | 0x7fc00000u);
    const f32 size = exponent == 0 && SPECIALS != UnsignedNoZero
                         ? fraction * power_of_two(1 - BIAS - MANTISSA)
                         : (fraction | 1u << MANTISSA) * power_of_two(exponent - BIAS - MANTISSA);
    return negative ? -size : size;
  }

  INLINE u32 encode(f64 x) {
    const u64 bits = bits_of_f64(x);
    s32 exponent = (s32)(bits >> 52 & 0x7ff) - 1023;
    if (SPECIALS == UnsignedNoZero) {
      exponent += (s32)(bits >> 51 & 1) + BIAS;
      return !(x > 0) || exponent > (s32)ONES ? ONES : exponent < 0 ? 0 : exponent;
    }
    const u32 sign = bits >> 63 ? SIGN : 0;
    if (x != x) {
      if (SPECIALS == Ieee) return sign | (GREATEST + 1) | (1u << MANTISSA) >> 1;
      return SPECIALS == AllOnesNan ? sign | ONES : SPECIALS == Finite ? sign ^ SIGN : SIGN;
    }
    exponent = exponent < 1 - BIAS ? 1 - BIAS : exponent > 512 ? 512 : exponent;
    const f64 units = rint(fabs(x) * power_of_two(MANTISSA - exponent));
    const u32 magnitude = ((u32)(exponent + BIAS - 1) << MANTISSA) + (u32)(units < 1e6 ? units : 1e6);
    if (SPECIALS == NegativeZeroNan) return magnitude == 0 ? 0 : magnitude > ONES ? SIGN : sign | magnitude;
    const u32 limit = SPECIALS == Finite ? ONES : GREATEST + 1;
    return sign | (magnitude < limit ? magnitude : limit);
  }
};

// A NaN wins, and -0 is less than +0.
template <class T> INLINE T float_maximum(T a, T b) { return a > b ? a : a < b ? b : a == b && a != 0 ? a : a + b; }
template <class T> INLINE T float_minimum(T a, T b) { return a < b ? a : a > b ? b : a == b && a != 0 ? a : -(-a - b); }
template <class T> INLINE T sign_of(T x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
INLINE f32 logisticf(f32 x) {
  const f32 small = expf(-fabsf(x));
  return (x < 0 ? small : 1) / (1 + small);
}
INLINE f64 logistic(f64 x) {
  const f64 small = exp(-fabs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

// HLO's integers, of which C leaves the edges undefined. U is the unsigned type as wide as T.
template <class T, class U> struct Integer {
  static constexpr U BITS = sizeof(T) * 8;
  static constexpr bool SIGNED = (T)-1 < (T)1;

  INLINE T divide(T a, T b) { return b == 0 ? (T)-1 : SIGNED && b == (T)-1 ? (T)(0 - (U)a) : a / b; }
  INLINE T remainder(T a, T b) { return b == 0 ? a : SIGNED && b == (T)-1 ? 0 : a % b; }
  INLINE T shift_left(U a, U b) { return b < BITS ? a << b : 0; }
  INLINE T shift_right(U a, U b) { return b < BITS ? a >> b : 0; }
  INLINE T shift_right_signed(U a, U b) {
    b = b < BITS ? b : BITS - 1;
    return BITS == 32 ? (T)((s32)a >> b) : (T)((s64)a >> b);
  }
  INLINE T multiply_high(T a, T b) {
    if (BITS == 32) return (T)((u64)a * (u64)b >> 32);
    return SIGNED ? (T)__mul64hi(a, b) : (T)__umul64hi(a, b);
  }
  INLINE T power(T base, T exponent) {
    if (SIGNED && (s64)exponent < 0) return base == 1 || base == (T)-1 ? (exponent & 1 ? base : 1) : 0;
    U result = 1;
    for (U square = base, rest = exponent; rest; rest >>= 1, square *= square) result *= rest & 1 ? square : 1;
    return result;
  }
  template <class F> INLINE T saturate(F x) {
    const T greatest = (T)((U)-1 >> (SIGNED ? 1 : 0)), least = ~greatest;
    return x != x ? 0 : x >= (F)greatest ? greatest : x <= (F)least ? least : (T)x;
  }
};

// Replaces an element of any width up to 8 bytes by `change` of it, atomically.
template <class T, class Change> INLINE void atomic_update(T* element, Change change) {
  if constexpr (sizeof(T) >= 4) {
    for (T seen = *(volatile T*)element, old; old = seen, (seen = atomicCAS(element, old, change(old))) != old;) {}
  } else {
    const u32 shift = ((u64)element & 3) * 8, mask = (u32)(T)-1 << shift;
    atomic_update((u32*)((u64)element & ~3ull), [&](u32 word) { return word & ~mask | (u32)change((T)(word >> shift)) << shift; });
  }
}
