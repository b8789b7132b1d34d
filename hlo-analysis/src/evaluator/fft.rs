//! Fourier transforms of any length.

use std::f64::consts::FRAC_PI_2;

use hlo_ir::{Dims, ElementType, FftType, Literal};
use num_complex::Complex64;

use super::array::dims;
use super::number::Number;
use super::{dynamic, sort};

pub(super) fn fft(operand: &Literal, fft_type: FftType, lengths: &[usize], ty: ElementType) -> Literal {
    let first = dims(operand).len() - lengths.len();
    let sizes: Dims = dims(operand)[..first].iter().chain(lengths).copied().collect();
    let last = sizes.len() - 1;
    // An inverse real transform gets only the lower half of the last dimension; the rest is filled in below.
    let mut values = Complex64::load(&dynamic::resized(operand, &sizes));
    let inverse = matches!(fft_type, FftType::Ifft | FftType::Irfft);
    for dimension in (first..=last).filter(|_| !sizes.contains(&0)) {
        let length = sizes[dimension];
        let roots: Vec<_> = (0..length).map(|power| root_of_unity(power, length, inverse)).collect();
        for line in sort::lines(&sizes, dimension) {
            let mut signal: Vec<_> = line.iter().map(|&position| values[position]).collect();
            if fft_type == FftType::Irfft && dimension == last {
                (length / 2 + 1..length).for_each(|at| signal[at] = signal[length - at].conj());
            }
            for (&position, value) in line.iter().zip(transform(&signal, &roots)) {
                values[position] = if inverse { value / length as f64 } else { value };
            }
        }
    }
    let result = Complex64::store(ty, &sizes, &values);
    match (fft_type, sizes[last]) {
        (FftType::Rfft, length @ 1..) => dynamic::resized_along(&result, last, length / 2 + 1),
        _ => result,
    }
}

/// `exp(∓2πi power / length)`, exact at the quarter turns.
fn root_of_unity(power: usize, length: usize, inverse: bool) -> Complex64 {
    let (sine, cosine) = libm::sincos(FRAC_PI_2 * (4 * power % length) as f64 / length as f64);
    let root = Complex64::new(cosine, sine) * Complex64::I.powu((4 * power / length) as u32);
    if inverse { root } else { root.conj() }
}

/// Cooley and Tukey's split by the least factor of the length, which leaves the plain sum for a prime.
///
/// `roots` holds the roots of unity for a multiple of the signal's length.
fn transform(signal: &[Complex64], roots: &[Complex64]) -> Vec<Complex64> {
    let length = signal.len();
    if length == 1 {
        return signal.to_vec();
    }
    let factor = (2..=length.isqrt()).find(|&it| length.is_multiple_of(it)).unwrap_or(length);
    let part = |start: usize| transform(&signal[start..].iter().step_by(factor).copied().collect::<Vec<_>>(), roots);
    let parts: Vec<_> = (0..factor).map(part).collect();
    let root = |power: usize| roots[power % length * (roots.len() / length)];
    let term = |frequency: usize, start: usize| parts[start][frequency % (length / factor)] * root(frequency * start);
    (0..length).map(|frequency| (0..factor).map(|start| term(frequency, start)).sum()).collect()
}
