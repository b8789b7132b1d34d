//! The computations that each op calls, and their keys in text.

use crate::Opcode;
use crate::admit::{Checked, require};

/// How an opcode names the computations that it calls.
#[derive(Clone, Copy)]
pub(crate) enum Callees {
    /// One computation under each key, in the order of [`Instruction::called`](crate::Instruction::called).
    Fixed(&'static [&'static str]),
    /// Any number under `list`, or one under each of the `short` keys.
    Listed { list: &'static str, short: &'static [&'static str] },
}

impl Callees {
    pub fn of(opcode: Opcode) -> Self {
        match opcode {
            Opcode::Collective(kind) | Opcode::CollectiveStart(kind) if kind.reduces() => Self::Fixed(&["to_apply"]),
            Opcode::Call
            | Opcode::Map
            | Opcode::Reduce
            | Opcode::ReduceWindow
            | Opcode::Scan
            | Opcode::Scatter
            | Opcode::Sort => Self::Fixed(&["to_apply"]),
            Opcode::AsyncStart | Opcode::Fusion => Self::Fixed(&["calls"]),
            Opcode::SelectAndScatter => Self::Fixed(&["select", "scatter"]),
            Opcode::While => Self::Fixed(&["body", "condition"]),
            Opcode::Conditional => {
                Self::Listed { list: "branch_computations", short: &["true_computation", "false_computation"] }
            }
            Opcode::CustomCall => Self::Listed { list: "called_computations", short: &["to_apply"] },
            _ => Self::Fixed(&[]),
        }
    }

    /// Every key under which a callee may stand.
    pub fn keys(self) -> Vec<&'static str> {
        match self {
            Self::Fixed(keys) => keys.to_vec(),
            Self::Listed { list, short } => [short, &[list]].concat(),
        }
    }

    /// Whether `opcode` can call `count` computations.
    pub fn check(opcode: Opcode, count: usize) -> Checked {
        if let Self::Fixed(keys) = Self::of(opcode) {
            require!(count == keys.len(), "`{opcode}` calls {} computations, but has {count}", keys.len());
        }
        require!(opcode != Opcode::Conditional || count > 0, "`conditional` has no branches");
        Ok(())
    }
}
