//! Fourier transforms of any length, as a pass for each factor of each transformed dimension.

use hlo_ir::{ElementType, FftType};

use super::{Code, Generator, Steps, Workspace};
use crate::cuda::step::Step;
use crate::program::{Buffer, Fft, Lines};

impl Generator {
    pub fn fft(&mut self, fft: &Fft, input: Buffer, output: Buffer) -> Steps {
        if fft.dims.contains(&0) || input.size == 0 {
            return Ok(vec![Step::Zero(output)]);
        }
        let is_real = matches!(fft.fft_type, FftType::Rfft | FftType::Irfft);
        let is_inverse = matches!(fft.fft_type, FftType::Ifft | FftType::Irfft);
        let (mut spectrum, last) = (fft.dims.clone(), fft.dims.len() - 1);
        if is_real {
            spectrum[last] = spectrum[last] / 2 + 1;
        }
        let mut dimensions: Vec<_> = (fft.dims.len() - fft.rank..=last).collect();
        if !is_inverse {
            dimensions.reverse();
        }
        let (mut workspace, elements) = (Workspace::default(), fft.dims.iter().product::<usize>());
        let spare = [(); 2].map(|()| workspace.take(2 * elements * fft.part_type.size_bytes()));
        let ty = if fft.part_type == ElementType::F32 { "f32" } else { "f64" };
        let (mut steps, mut source) = (Vec::new(), input);
        for (number, &dimension) in dimensions.iter().enumerate() {
            let (Lines { outer, inner, length: kept }, length) =
                (Lines::along(&spectrum, dimension), fft.dims[dimension]);
            // The elements of a line and the parts of each, before the first pass and after the last.
            let mut ends = [(length, if is_real && dimension == last { 1 } else { 2 }), (kept, 2)];
            if is_inverse {
                ends.reverse();
            }
            let mut done = 1;
            for radix in radices(length) {
                let is_final = done * radix == length;
                let (read, source_parts) = if done == 1 { ends[0] } else { (length, 2) };
                let (written, target_parts) = if is_final { ends[1] } else { (length, 2) };
                let target = if is_final && number + 1 == fft.rank { output } else { spare[steps.len() % 2] };
                let (mut code, count) = (Code::default(), outer * written * inner);
                code.header = include_str!("fft.cuh");
                let (from, to, before) = (code.reads(source, ty), code.writes(target, ty), code.number(done));
                emit!(
                    code,
                    "fft_pass<{ty}, Index, {length}, {inner}, {read}, {written}, {source_parts}, {target_parts}, {is_inverse}>("
                );
                emit!(code, "    {from}, {to}, {count}, {before}, {radix});");
                steps.push(self.launch_each("fft", code, count)?);
                (source, done) = (target, done * radix);
            }
        }
        Ok(steps)
    }
}

/// Factors of `length`: fours, and then primes.
fn radices(mut length: usize) -> Vec<usize> {
    let mut radices = Vec::new();
    for radix in [4].into_iter().chain(2..=length.isqrt()) {
        while length.is_multiple_of(radix) {
            radices.push(radix);
            length /= radix;
        }
    }
    radices.extend((length > 1 || radices.is_empty()).then_some(length));
    radices
}
