//! Applies a reducer, a combiner or a comparator to vectors whose addresses and length are known only at run time.

use smallvec::SmallVec;

use super::TileProgram;
use super::tiling::Tiling;
use crate::InstructionSet;
use crate::error::Unsupported;
use crate::host::memory::{Address, with_scratch};
use crate::kernel::Function;
use crate::program::Buffer;

/// The elements that are processed at a time.
const CHUNK: usize = 1024;

pub(crate) struct VectorFunction {
    program: TileProgram,
    /// The bytes of an element of each array.
    widths: Vec<usize>,
}

impl VectorFunction {
    /// Takes an array for each parameter and then one for each result, none of which overlaps another array.
    pub fn new(function: &Function, set: InstructionSet) -> Result<Self, Unsupported> {
        Self::build(function, function.array_widths().len(), set)
    }

    /// Takes an array for each parameter, and writes the results over the first ones.
    pub fn in_place(function: &Function, set: InstructionSet) -> Result<Self, Unsupported> {
        Self::build(function, 0, set)
    }

    fn build(function: &Function, first_result: usize, set: InstructionSet) -> Result<Self, Unsupported> {
        let (mut widths, result_widths) = (function.array_widths(), function.result_widths());
        let buffers = |widths: &[usize], first: usize| -> Vec<_> {
            widths
                .iter()
                .zip(first..)
                .map(|(width, region)| Buffer { region, offset: 0, size: CHUNK * width })
                .collect()
        };
        let (inputs, outputs, kernel) =
            (buffers(&widths, 0), buffers(&result_widths, first_result), function.mapped(CHUNK));
        widths.extend(result_widths.into_iter().filter(|_| first_result > 0));
        Ok(Self {
            program: TileProgram::with_tiling(&kernel, &Tiling::whole(&kernel), &inputs, &outputs, set)?,
            widths,
        })
    }

    /// # Safety
    /// There must be as many arrays as the constructor says, with `count` elements each. Nothing else may write the
    /// parameters or use the results meanwhile.
    #[inline]
    pub unsafe fn run(&self, arrays: &[Address], count: usize) {
        for start in (0..count).step_by(CHUNK) {
            let regions: SmallVec<[_; 4]> =
                arrays.iter().zip(&self.widths).map(|(array, width)| array.plus(start * width)).collect();
            // SAFETY: as the caller promises.
            with_scratch(self.program.scratch_bytes, |scratch| unsafe {
                self.program.run_single(scratch, &regions, count - start)
            });
        }
    }
}
