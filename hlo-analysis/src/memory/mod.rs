//! Where values live: dataflow, sharing rules, liveness and buffer assignment.

mod assignment;
mod buffers;
mod control_flow;
mod dataflow;
mod liveness;
mod packing;
mod sharing;

pub use assignment::{Allocation, BufferAssignment, BufferError, Slice};
pub use dataflow::{Dataflow, OperandLeaf, Origin, Output, Overwrite, Value, ValueFlow, ValueId};
pub use liveness::Liveness;
pub use sharing::{InPlaceUpdate, may_share_operand};
