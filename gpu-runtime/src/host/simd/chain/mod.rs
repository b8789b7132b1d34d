//! Runs a chain of cheap ops on a block of elements that stays in the processor's registers.
//!
//! A loop for each op would spend most of its time storing what the next one loads again. Here the choice of the next
//! op is made once for eight vectors, which hides it behind the arithmetic.

#[cfg(target_arch = "x86_64")]
mod lanes;
#[cfg(target_arch = "x86_64")]
mod machine;

use hlo_ir::Direction;

use super::InstructionSet;
use crate::host::memory::Address;

/// The most bytes of a block.
pub(crate) const BLOCK_BYTES: usize = 512;

/// What a link does to the block `x`, with its operands `a` and `b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    Load,
    Store,
    Negate,
    Abs,
    Sqrt,
    Square,
    Add,
    Subtract,
    /// `a - x`
    SubtractFrom,
    Multiply,
    Divide,
    /// `a / x`
    DivideInto,
    Maximum,
    Minimum,
    /// `x * a + b`
    MultiplyAdd,
    /// `x * a - b`
    MultiplySubtract,
    /// `x + a * b`
    AddProduct,
    /// `x - a * b`
    SubtractProduct,
    Compare(Direction),
    /// `x ? a : b`
    Choose,
    /// `a ? x : b`
    KeepIf,
    /// `a ? b : x`
    KeepUnless,
    And,
    Or,
    Xor,
    WrappingAdd,
    WrappingMultiply,
    ShiftLeft,
    ShiftRight,
    /// `x << a | x >> b`
    FunnelShift,
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only x86-64 has chains"))]
pub(crate) struct Link {
    pub code: Code,
    pub operands: [Operand; 2],
}

/// Elements at a number of bytes from one of a table of addresses.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only x86-64 has chains"))]
pub(crate) struct Operand {
    pub base: u32,
    pub is_scalar: bool,
    /// Whether it has an element for each position, rather than for each of one block.
    pub advances: bool,
    pub offset: isize,
}

/// Runs links on a number of elements. Each position may be read and written only by its own block.
pub(crate) type ChainLoop = unsafe fn(&[Link], *const Address, usize);

/// `None` where the ops are best run one at a time.
pub(crate) fn chain_loop(set: InstructionSet) -> Option<ChainLoop> {
    match set {
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512 => Some(machine::avx512),
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 => Some(machine::avx2),
        _ => None,
    }
}
