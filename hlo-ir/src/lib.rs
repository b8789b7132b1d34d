//! HLO modules in memory: shapes, literals, ops, shardings, text, protobuf and a verifier.
//!
//! This crate knows nothing of analyses, passes, threads or devices.
//!
//! ```
//! use hlo_ir::{BinaryOp, Computation, ElementType, Instruction, Module, Op, Shape};
//!
//! let shape = Shape::array(ElementType::F32, [4]);
//! let mut entry = Computation::new("square");
//! let x = entry.add_parameter("x", shape.clone());
//! let square = entry.add(Instruction::new(Op::Binary(BinaryOp::Multiply), shape, [x, x]));
//! entry.set_root(square);
//! let module = Module::new("example", entry);
//! assert_eq!(module.entry()[x].users(), [square]);
//! ```

#![forbid(unsafe_code)]

mod admit;
mod annotations;
mod builder;
mod computation;
mod devices;
mod element_type;
mod float_format;
mod id;
mod infer;
mod instruction;
mod layout;
mod literal;
mod module;
mod names;
mod op;
mod read;
mod read_error;
mod scalar;
mod shape;
mod sharding;
mod sharding_domain;
mod source;
mod text;
mod verify;
mod wire;

pub use annotations::{Annotations, Metadata};
pub use builder::{Builder, Operand};
pub use computation::Computation;
pub use devices::{AxisRef, DeviceList, Mesh, MeshAxis, ReplicaGroups};
pub use element_type::{ElementClass, ElementType};
pub use float_format::{FloatFormat, FloatSpecials};
pub use id::{ComputationId, InstructionId, InstructionMap};
pub use infer::{ShapeError, infer_shape};
pub use instruction::Instruction;
pub use layout::{Layout, LayoutDetails};
pub use literal::{Literal, NativeElement};
pub use module::{Alias, Module, ModuleConfig, Signature};
pub use op::*;
pub use read::{ModuleFile, read};
pub use read_error::ReadError;
pub use scalar::Scalar;
pub use shape::{ArrayShape, Dims, MAX_RANK, Shape, ShapeIndex};
pub use sharding::{NamedDimension, NamedSharding, ShardGroup, Sharding, ShardingKind, SubgroupKind, Tiling};
pub use sharding_domain::ShardingDomain;
pub use source::SourceLocation;
pub use text::parse_module;
pub use verify::{Problem, VerifyError, verify};
