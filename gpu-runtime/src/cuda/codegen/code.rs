//! The text and the parameters of one kernel.

use crate::cuda::step::Argument;
use crate::error::Unsupported;
use crate::program::Buffer;

/// CUDA passes a kernel 4 KiB at most.
const MAX_PARAMETERS: usize = 512;

/// Below this, positions and the sum of any two fit 32 bits.
const NARROW_LIMIT: usize = 1 << 30;

#[derive(Default)]
pub(super) struct Code {
    text: String,
    depth: usize,
    pointers: Vec<Pointer>,
    numbers: Vec<u64>,
    /// The greatest magnitude that an `Index` must hold.
    reach: usize,
    /// Whether threads pass values to each other through the buffers.
    pub threads_share_buffers: bool,
    pub header: &'static str,
}

struct Pointer {
    buffer: Buffer,
    ty: &'static str,
    is_written: bool,
}

impl Code {
    pub fn line(&mut self, text: &str) {
        self.depth -= usize::from(text.starts_with('}'));
        self.text.extend(std::iter::repeat_n("  ", self.depth + 1).chain([text, "\n"]));
        self.depth += usize::from(text.ends_with('{'));
    }

    /// Makes `Index` wide enough for `magnitude`.
    pub fn reach(&mut self, magnitude: usize) {
        self.reach = self.reach.max(magnitude);
    }

    /// Declares `point`, the thread's number, and ends the threads from `count` on.
    pub fn each_point(&mut self, count: usize) {
        self.reach(count);
        self.line("const Index point = (Index)blockIdx.x * blockDim.x + threadIdx.x;");
        emit!(self, "if (point >= {count}) return;");
    }

    /// Declares the named coordinates of the row-major position `flat` among these sizes.
    pub fn coordinates(&mut self, flat: &str, axes: &[(String, usize)]) {
        let mut stride: usize = axes.iter().map(|axis| axis.1).product();
        for (number, (name, size)) in axes.iter().enumerate() {
            stride /= size;
            let quotient = if stride == 1 { String::new() } else { format!(" / {stride}") };
            let remainder = if number == 0 { String::new() } else { format!(" % {size}") };
            emit!(self, "const Index {name} = (Unsigned)({flat}){quotient}{remainder};");
        }
    }

    /// The name of a parameter that points at `buffer`.
    pub fn reads(&mut self, buffer: Buffer, ty: &'static str) -> String {
        self.pointer(buffer, ty, false)
    }

    pub fn writes(&mut self, buffer: Buffer, ty: &'static str) -> String {
        self.pointer(buffer, ty, true)
    }

    /// The name of a parameter that holds `value`, so that launches which differ only in it share a kernel.
    pub fn number(&mut self, value: usize) -> String {
        self.numbers.push(value as u64);
        format!("n{}", self.numbers.len() - 1)
    }

    fn pointer(&mut self, buffer: Buffer, ty: &'static str, is_written: bool) -> String {
        self.reach(buffer.size);
        let known = self.pointers.iter().position(|it| (it.buffer, it.ty) == (buffer, ty));
        let number = known.unwrap_or(self.pointers.len());
        self.pointers.extend(known.is_none().then_some(Pointer { buffer, ty, is_written }));
        self.pointers[number].is_written |= is_written;
        format!("p{number}")
    }

    /// The definition from its parameter list on, and the arguments.
    pub fn finish(self) -> Result<(String, Vec<Argument>), Unsupported> {
        if self.pointers.len() + self.numbers.len() > MAX_PARAMETERS {
            return Err(Unsupported(format!("a kernel on {} arrays", self.pointers.len())));
        }
        let pointer = |(number, it): (usize, &Pointer)| {
            let conflicts = |other: &&Pointer| (it.is_written || other.is_written) && it.buffer.overlaps(other.buffer);
            let is_alone = self.pointers.iter().filter(conflicts).all(|other| std::ptr::eq(it, other));
            let restrict = if is_alone && !self.threads_share_buffers { " __restrict__" } else { "" };
            format!("{}{}*{restrict} p{number}", if it.is_written { "" } else { "const " }, it.ty)
        };
        let numbers = (0..self.numbers.len()).map(|number| format!("u64 n{number}"));
        let parameters: Vec<_> = self.pointers.iter().enumerate().map(pointer).chain(numbers).collect();
        let bits = if self.reach < NARROW_LIMIT { 32 } else { 64 };
        let text = format!(
            "({}) {{\n  typedef s{bits} Index;\n  typedef u{bits} Unsigned;\n{}}}\n",
            parameters.join(", "),
            self.text
        );
        let buffers = self.pointers.iter().map(|it| Argument::Buffer(it.buffer));
        Ok((text, buffers.chain(self.numbers.into_iter().map(Argument::Number)).collect()))
    }
}
