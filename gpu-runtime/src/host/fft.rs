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

    fn scratch_bytes(&self) -> usize {
        (self.plan.len() + self.plan.get_inplace_scratch_len()) * size_of::<Complex<T>>()
    }

    unsafe fn run(&self, source: Address, target: Address, team: &Team) {
        let (length, stride) = (self.plan.len(), self.source.inner);
        let scale = T::one() / T::from_usize(length).expect("a float is near to any length");
        // SAFETY: as the caller promises. Each task has its own lines, and reads one whole before it writes it.
        team.run_ranges(self.source.count(), TASK_ELEMENTS / length, |lines| {
            with_scratch(self.scratch_bytes(), |scratch| unsafe {
                let (signal, spare) = scratch
                    .slice_mut::<Complex<T>>(self.scratch_bytes() / size_of::<Complex<T>>())
                    .split_at_mut(length);
                for line in lines {
                    let (from, to) = (self.source.start(line), self.target.start(line));
                    for (at, value) in signal[..self.source.length].iter_mut().enumerate() {
                        *value = match self.fft_type {
                            FftType::Rfft => Complex::new(*source.cast::<T>().add(from + at), Zero::zero()),
                            _ => *source.cast::<Complex<T>>().add(from + at * stride),
                        };
                    }
                    (self.source.length..length).for_each(|at| signal[at] = signal[length - at].conj());
                    self.plan.process_with_scratch(signal, spare);
                    for (at, &value) in signal[..self.target.length].iter().enumerate() {
                        match self.fft_type {
                            FftType::Irfft => *target.cast::<T>().add(to + at) = value.re * scale,
                            FftType::Ifft => *target.cast::<Complex<T>>().add(to + at * stride) = value.scale(scale),
                            FftType::Fft | FftType::Rfft => *target.cast::<Complex<T>>().add(to + at * stride) = value,
                        }
                    }
                }
            })
        });
    }
}
