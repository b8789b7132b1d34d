//! What an instruction carries besides its meaning.

use std::collections::BTreeMap;

use hlo_proto as proto;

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
    /// The last line in `source_file`.
    pub source_end_line: i32,
    /// The column in `source_line`.
    pub source_column: i32,
    /// The column in `source_end_line`.
    pub source_end_column: i32,
    /// What only XLA's own tools read.
    pub(crate) details: Option<Box<MetadataDetails>>,
}

/// The parts of [`Metadata`] that are only handed on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct MetadataDetails {
    pub profile_types: Vec<i32>,
    pub deduplicated_name: String,
    pub scheduling_name: String,
    pub payload: Option<Vec<u8>>,
    pub code_size_bytes: i64,
    pub working_set_bytes: i64,
    /// Encoded, since its floats cannot be hashed.
    pub profile_info: Option<Vec<u8>>,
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
    /// On a constant: the file left the value out, and zeros stand in for it.
    pub is_elided: bool,
    pub(crate) result_accuracy: Option<proto::result_accuracy::Specs>,
    pub(crate) origin: Option<proto::OriginalValueProto>,
    pub(crate) statistics: Option<proto::StatisticsViz>,
}
