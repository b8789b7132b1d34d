//! XLA's wire format for HLO modules, shapes and literals.
//!
//! The messages are field-compatible with XLA's, and unknown fields are skipped. This crate gives them no meaning
//! and checks nothing beyond the encoding: `hlo-ir` does both.
//!
//! ```
//! use hlo_proto::{HloModuleProto, Message};
//!
//! let module = HloModuleProto { name: "example".into(), ..HloModuleProto::default() };
//! assert_eq!(HloModuleProto::decode(&module.encode_to_vec()[..]), Ok(module));
//! ```

#![forbid(unsafe_code)]

mod literal;

#[allow(missing_docs, clippy::all)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/xla.rs"));
}

pub use generated::*;
pub use literal::LiteralProto;
pub use prost::{DecodeError, Message};

/// The schema as an encoded `google.protobuf.FileDescriptorSet`, for tools that work by reflection.
pub const SCHEMA: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/schema.bin"));
