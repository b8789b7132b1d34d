//! Fourier transforms, one dimension after the other and one line at a time.

use std::sync::Arc;

use hlo_ir::{ElementType, FftType};
use num_complex::Complex;
use rustfft::num_traits::Zero;
use rustfft::{FftDirection, FftNum, FftPlanner};

use super::Memory;
use super::memory::{Address, with_scratch};
use super::team::Team;
use crate::program::{Buffer, Fft, Lines};

/// The elements below which a task is not worth another thread.
const TASK_ELEMENTS: usize = 4096;

/// The most elements of lines that are transformed together.
const BATCH_ELEMENTS: usize = 16 << 10;

pub(super) struct HostFft {
    passes: Passes,
    input: Buffer,
    output: Buffer,
    fft_type: FftType,
}

enum Passes {
    Single(Vec<Pass<f32>>),
    Double(Vec<Pass<f64>>),
}

/// The transform along one dimension.
struct Pass<T> {
    plan: Arc<dyn rustfft::Fft<T>>,
    /// `Rfft` or `Irfft` only along the last dimension.
    fft_type: FftType,
    source: Lines,
    target: Lines,
}

impl HostFft {
    pub fn new(fft: &Fft, input: Buffer, output: Buffer) -> Self {
        let passes = if fft.part_type == ElementType::F32 {
            Passes::Single(Pass::all(fft))
        } else {
            Passes::Double(Pass::all(fft))
        };
        Self { passes, input, output, fft_type: fft.fft_type }
    }

    /// An inverse real transform has no room in its output for what its first passes yield.
    pub fn workspace_bytes(&self) -> usize {
        let count = match &self.passes {
            Passes::Single(passes) => passes.len(),
            Passes::Double(passes) => passes.len(),
        };
        if self.fft_type == FftType::Irfft && count > 1 { self.input.size } else { 0 }
    }

    pub fn scratch_bytes(&self) -> usize {
        match &self.passes {
            Passes::Single(passes) => passes.iter().map(Pass::scratch_bytes).max(),
            Passes::Double(passes) => passes.iter().map(Pass::scratch_bytes).max(),
        }
        .unwrap_or(0)
    }

    /// # Safety
    /// As for a routine.
    pub unsafe fn run(&self, memory: &Memory, team: &Team) {
        // SAFETY: as the caller promises.
        unsafe {
            match &self.passes {
                Passes::Single(passes) => self.run_passes(passes, memory, team),
                Passes::Double(passes) => self.run_passes(passes, memory, team),
            }
        }
    }

    unsafe fn run_passes<T: FftNum>(&self, passes: &[Pass<T>], memory: &Memory, team: &Team) {
        let mut source = memory.address(self.input);
        for pass in passes {
            let is_early = self.fft_type == FftType::Irfft && pass.fft_type != FftType::Irfft;
            let target = if is_early { memory.workspace } else { memory.address(self.output) };
            // SAFETY: both arrays have the pass's lines.
            unsafe { pass.run(source, target, team) };
            source = target;
        }
    }
}

impl<T: FftNum> Pass<T> {
    fn all(fft: &Fft) -> Vec<Self> {
        let is_real = matches!(fft.fft_type, FftType::Rfft | FftType::Irfft);
        let is_forward = matches!(fft.fft_type, FftType::Fft | FftType::Rfft);
        let (mut planner, mut spectrum, last) = (FftPlanner::new(), fft.dims.clone(), fft.dims.len() - 1);
        if is_real {
            spectrum[last] = spectrum[last] / 2 + 1;
        }
        let pass = |dimension: usize| {
            let plan = planner
                .plan_fft(fft.dims[dimension], if is_forward { FftDirection::Forward } else { FftDirection::Inverse });
            let (signal, spectrum) = (Lines::along(&fft.dims, dimension), Lines::along(&spectrum, dimension));
            let (fft_type, source, target) = match (is_real && dimension == last, is_forward) {
                (true, true) => (FftType::Rfft, signal, spectrum),
                (true, false) => (FftType::Irfft, spectrum, signal),
                (false, true) => (FftType::Fft, spectrum, spectrum),
                (false, false) => (FftType::Ifft, spectrum, spectrum),
            };
            Self { plan, fft_type, source, target }
        };
        let mut passes: Vec<_> = (fft.dims.len() - fft.rank..=last).map(pass).collect();
        if is_forward {
            passes.reverse();
        }
        passes
    }

    /// The lines that are transformed together. Neighbouring columns share their cache lines.
    fn batch_length(&self) -> usize {
        if self.source.inner > 1 { (BATCH_ELEMENTS / self.plan.len()).clamp(1, 16) } else { 1 }
    }

    fn scratch_bytes(&self) -> usize {
        (self.batch_length() * self.plan.len() + self.plan.get_inplace_scratch_len()) * size_of::<Complex<T>>()
    }

    unsafe fn run(&self, source: Address, target: Address, team: &Team) {
        team.run_ranges(self.source.count(), TASK_ELEMENTS / self.plan.len(), |mut lines| {
            with_scratch(self.scratch_bytes(), |scratch| {
                while !lines.is_empty() {
                    let count =
                        self.batch_length().min(lines.len()).min(self.source.inner - lines.start % self.source.inner);
                    // SAFETY: as the caller promises, and each task has its own lines.
                    unsafe { self.transform(source, target, lines.start, count, scratch) };
                    lines.start += count;
                }
            });
        });
    }

    /// Transforms `count` lines that lie side by side. It reads them whole before it writes them.
    unsafe fn transform(&self, source: Address, target: Address, line: usize, count: usize, scratch: Address) {
        let (length, stride, from, to) =
            (self.plan.len(), self.source.inner, self.source.start(line), self.target.start(line));
        let is_inverse = matches!(self.fft_type, FftType::Ifft | FftType::Irfft);
        let scale =
            T::one() / T::from_usize(if is_inverse { length } else { 1 }).expect("a float is near to any length");
        // SAFETY: the caller gives the lines, and scratch of `scratch_bytes`.
        unsafe {
            let (signals, spare) = scratch
                .slice_mut::<Complex<T>>(self.scratch_bytes() / size_of::<Complex<T>>())
                .split_at_mut(count * length);
            let (real_source, real_target) = (source.plus(from * size_of::<T>()), target.plus(to * size_of::<T>()));
            let (source, target) =
                (source.cast::<Complex<T>>().wrapping_add(from), target.cast::<Complex<T>>().wrapping_add(to));
            if self.fft_type == FftType::Rfft {
                signals
                    .iter_mut()
                    .zip(real_source.slice(length))
                    .for_each(|(value, &re)| *value = Complex::new(re, Zero::zero()));
            } else if stride == 1 {
                signals.as_mut_ptr().copy_from_nonoverlapping(source, self.source.length);
                let (given, mirrored) = signals.split_at_mut(self.source.length);
                mirrored
                    .iter_mut()
                    .rev()
                    .zip(given.iter().skip(1))
                    .for_each(|(value, partner)| *value = partner.conj());
            } else {
                for at in 0..length {
                    (0..count)
                        .for_each(|it| *signals.get_unchecked_mut(it * length + at) = *source.add(at * stride + it));
                }
            }
            self.plan.process_with_scratch(signals, spare);
            if self.fft_type == FftType::Irfft {
                real_target
                    .slice_mut(length)
                    .iter_mut()
                    .zip(&*signals)
                    .for_each(|(out, value)| *out = value.re * scale);
            } else if stride == 1 {
                signals[..self.target.length]
                    .iter()
                    .enumerate()
                    .for_each(|(at, value)| *target.add(at) = value.scale(scale));
            } else {
                for at in 0..length {
                    (0..count).for_each(|it| {
                        *target.add(at * stride + it) = signals.get_unchecked(it * length + at).scale(scale)
                    });
                }
            }
        }
    }
}
