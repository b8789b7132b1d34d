//! Complex arithmetic in `f64`, with C99's results at zeros, infinities and NaNs and on branch cuts.
//!
//! The inverse functions follow W. Kahan, "Branch Cuts for Complex Elementary Functions" (1987).

use std::f64::consts::{FRAC_PI_2, LN_2};

use hlo_ir::{BinaryOp, UnaryOp};
use libm::{atan2, hypot};
use num_complex::Complex64 as Complex;

/// From here on, 1 is nothing beside the square of a number.
const HUGE: f64 = 1e150;

pub(super) fn unary(op: UnaryOp, z: Complex) -> Option<Complex> {
    Some(match op {
        UnaryOp::Abs => hypot(z.re, z.im).into(),
        UnaryOp::Acos => acos(z),
        UnaryOp::Acosh => acosh(z),
        UnaryOp::Asin => asin(z),
        UnaryOp::Asinh => over_i(asin(times_i(z))),
        UnaryOp::Atanh => atanh(z),
        UnaryOp::Cbrt => polar(libm::cbrt(hypot(z.re / 8.0, z.im / 8.0)) * 2.0, atan2(z.im, z.re) / 3.0),
        UnaryOp::Cos => cosh(times_i(z)),
        UnaryOp::Cosh => cosh(z),
        UnaryOp::Exp => exp(z),
        UnaryOp::Expm1 => expm1(z),
        UnaryOp::Imag => z.im.into(),
        UnaryOp::IsFinite => f64::from(z.is_finite()).into(),
        UnaryOp::Log => log(z),
        UnaryOp::Log1p => log1p(z),
        UnaryOp::Logistic if z.re < 0.0 => divide(exp(z), exp(z) + 1.0),
        UnaryOp::Logistic => divide(Complex::ONE, exp(-z) + 1.0),
        UnaryOp::Negate => -z,
        UnaryOp::Real => z.re.into(),
        UnaryOp::Rsqrt => rsqrt(z),
        UnaryOp::Sign => sign(z),
        UnaryOp::Sin => over_i(sinh(times_i(z))),
        UnaryOp::Sinh => sinh(z),
        UnaryOp::Sqrt => sqrt(z),
        UnaryOp::Tan => over_i(tanh(times_i(z))),
        UnaryOp::Tanh => tanh(z),
        _ => return None,
    })
}

pub(super) fn binary(op: BinaryOp, x: Complex, y: Complex) -> Option<Complex> {
    Some(match op {
        BinaryOp::Add => x + y,
        BinaryOp::Atan2 => over_i(log(divide(y + times_i(x), sqrt(x * x + y * y)))),
        BinaryOp::Divide => divide(x, y),
        BinaryOp::Maximum if x.is_nan() || (x.re, x.im) >= (y.re, y.im) && !y.is_nan() => x,
        BinaryOp::Minimum if x.is_nan() || (x.re, x.im) <= (y.re, y.im) && !y.is_nan() => x,
        BinaryOp::Maximum | BinaryOp::Minimum => y,
        BinaryOp::Multiply => x * y,
        BinaryOp::Power => power(x, y),
        BinaryOp::Subtract => x - y,
        _ => return None,
    })
}

fn times_i(z: Complex) -> Complex {
    Complex::new(-z.im, z.re)
}

fn over_i(z: Complex) -> Complex {
    Complex::new(z.im, -z.re)
}

fn largest_part(z: Complex) -> f64 {
    z.re.abs().max(z.im.abs())
}

fn is_infinite(z: Complex) -> bool {
    z.re.is_infinite() || z.im.is_infinite()
}

/// `z` as a number near 1 and a power of two.
fn split_scale(z: Complex) -> (Complex, i32) {
    let exponent = if z.is_finite() { libm::frexp(largest_part(z)).1 } else { 0 };
    (scale(z, -exponent), exponent)
}

fn scale(z: Complex, exponent: i32) -> Complex {
    Complex::new(libm::ldexp(z.re, exponent), libm::ldexp(z.im, exponent))
}

/// A product in which an exact zero beats an infinity or a NaN.
fn times(x: f64, y: f64) -> f64 {
    let sign = |it: f64| if it.is_nan() { 1.0 } else { it.signum() };
    if x == 0.0 || y == 0.0 { 0.0 * sign(x) * sign(y) } else { x * y }
}

fn polar(radius: f64, angle: f64) -> Complex {
    Complex::new(times(radius, libm::cos(angle)), times(radius, libm::sin(angle)))
}

pub(super) fn divide(x: Complex, y: Complex) -> Complex {
    let direction = |z: Complex| {
        let part = |it: f64| f64::from(it.is_infinite()).copysign(it);
        Complex::new(part(z.re), part(z.im))
    };
    if y == Complex::ZERO {
        x * f64::INFINITY.copysign(y.re)
    } else if is_infinite(x) && y.is_finite() {
        direction(x) * y.conj() * f64::INFINITY
    } else if is_infinite(y) && x.is_finite() {
        split_scale(x).0 * direction(y).conj() * 0.0
    } else if y.im == 0.0 && !x.is_nan() {
        x / y.re
    } else {
        let ((x, x_exponent), (y, y_exponent)) = (split_scale(x), split_scale(y));
        scale(x * y.conj() / y.norm_sqr(), x_exponent - y_exponent)
    }
}

fn sign(z: Complex) -> Complex {
    let (unit, _) = split_scale(z);
    if z == Complex::ZERO { z } else { unit / hypot(unit.re, unit.im) }
}

fn sqrt(z: Complex) -> Complex {
    if z.im.is_infinite() {
        return Complex::new(f64::INFINITY, z.im);
    }
    if z == Complex::ZERO {
        return Complex::new(0.0, z.im);
    }
    let half_exponent = split_scale(z).1 / 2;
    let near_one = scale(z, -2 * half_exponent);
    let large = libm::ldexp(((near_one.re.abs() + hypot(near_one.re, near_one.im)) / 2.0).sqrt(), half_exponent);
    let small = z.im.abs() / (2.0 * large);
    if z.re < 0.0 { Complex::new(small, large.copysign(z.im)) } else { Complex::new(large, small.copysign(z.im)) }
}

fn rsqrt(z: Complex) -> Complex {
    let root = sqrt(z);
    if is_infinite(root) {
        return Complex::new(0.0, 0.0_f64.copysign(-z.im));
    }
    let length = hypot(root.re, root.im);
    if length == 0.0 { Complex::new(f64::INFINITY, f64::NAN) } else { root.conj() / length / length }
}

fn exp(z: Complex) -> Complex {
    if z.re == f64::INFINITY && !z.im.is_finite() {
        return Complex::new(z.re, f64::NAN);
    }
    if z.re < 700.0 {
        return polar(libm::exp(z.re), z.im);
    }
    // The modulus may overflow where the parts do not.
    let root = libm::exp(z.re / 2.0);
    let half_way = polar(root, z.im);
    Complex::new(times(half_way.re, root), times(half_way.im, root))
}

fn expm1(z: Complex) -> Complex {
    if !(z.re.abs() < 1.0 && z.im.is_finite()) {
        return exp(z) - 1.0;
    }
    let half_sine = libm::sin(z.im / 2.0);
    Complex::new(libm::expm1(z.re) * libm::cos(z.im) - 2.0 * half_sine * half_sine, exp(z).im)
}

/// The sum of `terms`, with the rounding error of each addition added back.
fn compensated_sum<const N: usize>(terms: [f64; N]) -> f64 {
    let (sum, error) = terms.into_iter().fold((0.0, 0.0), |(sum, error): (f64, f64), term| {
        let next = sum + term;
        let taken = next - sum;
        (next, error + ((sum - (next - taken)) + (term - taken)))
    });
    sum + error
}

/// `offset + |z|²`, accurate even where the two nearly cancel.
fn plus_norm(offset: f64, z: Complex) -> f64 {
    let (re, im) = (z.re * z.re, z.im * z.im);
    compensated_sum([offset, re, im, libm::fma(z.re, z.re, -re), libm::fma(z.im, z.im, -im)])
}

fn log_modulus(z: Complex) -> f64 {
    if (0.5..2.0).contains(&largest_part(z)) {
        return libm::log1p(plus_norm(-1.0, z)) / 2.0;
    }
    let (near_one, exponent) = split_scale(z);
    libm::log(hypot(near_one.re, near_one.im)) + f64::from(exponent) * LN_2
}

fn log(z: Complex) -> Complex {
    Complex::new(log_modulus(z), atan2(z.im, z.re))
}

fn log1p(z: Complex) -> Complex {
    if z.re > -0.5 && largest_part(z) < 2.0 {
        Complex::new(libm::log1p(plus_norm(2.0 * z.re, z)) / 2.0, atan2(z.im, z.re + 1.0))
    } else {
        log(z + 1.0)
    }
}

fn power(x: Complex, y: Complex) -> Complex {
    if y == Complex::ZERO || x == Complex::ONE {
        return Complex::ONE;
    }
    if x == Complex::ZERO && y.re > 0.0 {
        return Complex::ZERO;
    }
    let (modulus, logarithm) = (hypot(x.re, x.im), log(x));
    if y.im == 0.0 && modulus.is_finite() {
        return polar(libm::pow(modulus, y.re), y.re * logarithm.im);
    }
    let re = times(y.re, logarithm.re) - times(y.im, logarithm.im);
    exp(Complex::new(re, times(y.re, logarithm.im) + times(y.im, logarithm.re)))
}

/// `(cosh x, sinh x)`, each times its factor, without overflowing before the factor is applied.
fn hyperbolic(x: f64, cosh_factor: f64, sinh_factor: f64) -> (f64, f64) {
    if x.abs() > 700.0 {
        let root = libm::exp(x.abs() / 2.0);
        let grow = |factor: f64| times(times(root / 2.0, factor), root);
        (grow(cosh_factor), grow(sinh_factor * x.signum()))
    } else {
        (times(libm::cosh(x), cosh_factor), times(libm::sinh(x), sinh_factor))
    }
}

fn cosh(z: Complex) -> Complex {
    if z.re.is_infinite() && !z.im.is_finite() {
        return Complex::new(f64::INFINITY, f64::NAN);
    }
    let (re, im) = hyperbolic(z.re, libm::cos(z.im), libm::sin(z.im));
    Complex::new(re, im)
}

fn sinh(z: Complex) -> Complex {
    if z.re.is_infinite() && !z.im.is_finite() {
        return Complex::new(z.re, f64::NAN);
    }
    let (im, re) = hyperbolic(z.re, libm::sin(z.im), libm::cos(z.im));
    Complex::new(re, im)
}

fn tanh(z: Complex) -> Complex {
    if z.re.abs() > 22.0 && (z.im.is_finite() || z.re.is_infinite()) {
        let angle = 4.0 * libm::sin(z.im) * libm::cos(z.im);
        return Complex::new(z.re.signum(), times(angle, libm::exp(-2.0 * z.re.abs())));
    }
    let (tangent, sinh) = (libm::tan(z.im), libm::sinh(z.re));
    let secant_squared = 1.0 + tangent * tangent;
    let inverse = 1.0 / (1.0 + secant_squared * sinh * sinh);
    Complex::new(times(times(secant_squared * libm::cosh(z.re), sinh), inverse), times(tangent, inverse))
}

/// `sqrt(1 - z)` and `sqrt(1 + z)`, with the sign of a zero imaginary part kept.
fn roots_around_one(z: Complex) -> (Complex, Complex) {
    (sqrt(Complex::new(1.0 - z.re, -z.im)), sqrt(z + 1.0))
}

fn asin(z: Complex) -> Complex {
    if largest_part(z) > HUGE {
        return Complex::new(atan2(z.re, z.im.abs()), (log_modulus(z) + LN_2).copysign(z.im));
    }
    let (minus, plus) = roots_around_one(z);
    let re = if z.re == 0.0 { z.re } else { atan2(z.re, (minus * plus).re) };
    Complex::new(re, libm::asinh((minus.conj() * plus).im))
}

fn acos(z: Complex) -> Complex {
    let (minus, plus) = roots_around_one(z);
    let re = match z.re {
        0.0 => FRAC_PI_2,
        _ if largest_part(z) > HUGE => atan2(z.im.abs(), z.re),
        _ => 2.0 * atan2(minus.re, plus.re),
    };
    Complex::new(re, -asin(z).im)
}

fn acosh(z: Complex) -> Complex {
    let angle = acos(z);
    Complex::new(angle.im.abs(), angle.re.copysign(z.im))
}

fn atanh(z: Complex) -> Complex {
    if largest_part(z) > HUGE {
        let im = if z.im.is_nan() { z.im } else { FRAC_PI_2.copysign(z.im) };
        return Complex::new(divide(Complex::ONE, z).re.copysign(z.re), im);
    }
    let x = z.re.abs();
    let distance = hypot(1.0 - x, z.im);
    let re = match x {
        0.0 => 0.0,
        _ if distance < 1.0 / HUGE => (LN_2 - libm::log(distance)) / 2.0,
        _ => libm::log1p(4.0 * x / distance / distance) / 4.0,
    };
    Complex::new(re.copysign(z.re), atan2(2.0 * z.im, 0.0 - plus_norm(-1.0, z)) / 2.0)
}
