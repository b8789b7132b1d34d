//! Writes CUDA C. Nothing here needs a GPU or a library.

/// Appends a formatted line to a [`Code`].
macro_rules! emit {
    ($code:expr, $($format:tt)*) => {{
        let text = format!($($format)*);
        $code.line(&text)
    }};
}

mod body;
mod code;
mod fft;
mod fold;
mod map;
mod reduce;
mod scalar;
mod scatter;
mod sort;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use self::body::Body;
use self::code::Code;
use super::step::{Launch, Step, WORKSPACE};
use crate::error::Unsupported;
use crate::kernel::Kernel;
use crate::program::Buffer;

/// Kernels are compiled in batches of about this much text: each batch pays for the prelude, and they share the cores.
const UNIT_BYTES: usize = 48 << 10;

/// The threads of a block, where nothing speaks for another number.
const BLOCK_THREADS: usize = 256;

type Steps = Result<Vec<Step>, Unsupported>;

/// One translation unit.
pub(super) struct Unit {
    pub source: String,
    /// The names of its kernels. Kernels are numbered through all units.
    pub names: Vec<String>,
}

/// Collects the distinct kernels of a program.
#[derive(Default)]
pub(super) struct Generator {
    kernels: IndexSet<Definition, FxBuildHasher>,
}

#[derive(PartialEq, Eq, Hash)]
struct Definition {
    /// What its name starts with.
    kind: &'static str,
    threads: usize,
    /// From the parameter list on.
    text: String,
    /// What it needs beside the prelude.
    header: &'static str,
}

impl Generator {
    /// The launches that run `kernel` on these buffers.
    pub fn kernel(&mut self, kernel: &Kernel, inputs: &[Buffer], outputs: &[Buffer]) -> Steps {
        let body = Body { kernel, inputs, outputs };
        if kernel.reduced_axes() == 0 && kernel.reductions.is_empty() { self.map(body) } else { self.reduce(body) }
    }

    pub fn merge(&mut self, other: Self) {
        self.kernels.extend(other.kernels);
    }

    pub fn units(&self) -> Vec<Unit> {
        let (mut units, mut headers) = (Vec::<Unit>::new(), Vec::new());
        for (number, &Definition { kind, threads, ref text, header }) in self.kernels.iter().enumerate() {
            if units.last().is_none_or(|unit| unit.source.len() > UNIT_BYTES) {
                units.push(Unit { source: include_str!("prelude.cuh").into(), names: Vec::new() });
                headers.clear();
            }
            let unit = units.last_mut().expect("one was just pushed");
            if !headers.contains(&header) {
                headers.push(header);
                unit.source += header;
            }
            unit.source +=
                &format!("\nextern \"C\" __global__ void __launch_bounds__({threads}) {kind}_{number}{text}");
            unit.names.push(format!("{kind}_{number}"));
        }
        units
    }

    /// The launch of `code`, which shares its kernel with all that have the same text.
    fn launch(&mut self, kind: &'static str, code: Code, blocks: usize, threads: usize) -> Result<Step, Unsupported> {
        let blocks = i32::try_from(blocks).map_err(|_| Unsupported(format!("a kernel of {blocks} blocks")))? as u32;
        let header = code.header;
        let (text, arguments) = code.finish()?;
        let (kernel, _) = self.kernels.insert_full(Definition { kind, threads, text, header });
        Ok(Step::Launch(Launch { kernel, blocks, threads: threads as u32, arguments }))
    }

    /// As [`Generator::launch`], with a thread for each of `count` elements.
    fn launch_each(&mut self, kind: &'static str, code: Code, count: usize) -> Result<Step, Unsupported> {
        let threads = count.next_multiple_of(32).min(BLOCK_THREADS);
        self.launch(kind, code, count.div_ceil(threads), threads)
    }
}

/// Hands out the scratch memory of one operation.
#[derive(Default)]
struct Workspace(usize);

impl Workspace {
    fn take(&mut self, size: usize) -> Buffer {
        let offset = self.0;
        self.0 += size.next_multiple_of(256);
        Buffer { region: WORKSPACE, offset, size }
    }
}
