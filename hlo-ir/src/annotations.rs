//! What an instruction carries besides its meaning.

use std::collections::BTreeMap;

/// Where an instruction came from in the user's program.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Metadata {
    /// The framework's kind of operation.
    pub op_type: String,
    /// The framework's name for the operation, with its enclosing scopes.
    pub op_name: String,
    /// The source file, where the module has no stack frames.
    pub source_file: String,
    /// The line in `source_file`, from 1.
    pub source_line: i32,
    /// The innermost of the module's stack frames, from 1; 0 for none.
    pub stack_frame_id: i32,
}

/// The annotations that few instructions have.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Annotations {
    /// Hints from the framework.
    pub frontend_attributes: BTreeMap<String, String>,
    /// Bytes that only a back end understands.
    pub backend_config: Vec<u8>,
    /// On a parameter: for each leaf, whether all replicas are given the same value.
    pub parameter_replication: Option<Vec<bool>>,
}
