//! HLO modules in memory: shapes, literals, ops, shardings, text, protobuf and a verifier.
//!
//! This crate knows nothing of analyses, passes, threads or devices.
//!
//! A [`Module`] owns [`Computation`]s, and each of those owns [`Instruction`]s, which refer to each other by id. What
//! an instruction does is its [`Op`]. [`read`] takes a module in any of XLA's formats, [`Builder`] makes new ones,
//! [`verify`] checks them, and [`Module::to_text`] and [`Module::to_proto`] hand them back to XLA.
//!
//! This reads a module, turns `x / 4` into `x * 0.25`, and writes it out again:
//!
//! ```
//! use hlo_ir::{BinaryOp, ElementType, Instruction, Literal, Op};
//!
//! let text = "
//!     HloModule quarter
//!     ENTRY main {
//!       x = f32[] parameter(0)
//!       four = f32[] constant(4)
//!       ROOT y = f32[] divide(x, four)
//!     }";
//! let mut module = hlo_ir::read(text.as_bytes())?.module;
//!
//! let entry = module.entry_mut();
//! let divide = entry.root();
//! let (x, four) = (entry[divide].operand(0), entry[divide].operand(1));
//! let quarter = Op::constant(Literal::scalar(ElementType::F32, 0.25));
//! let quarter = entry.add(Instruction::new(quarter, entry[four].shape().clone(), []).named("quarter"));
//! entry.replace(four, quarter);
//! entry[divide].set_op(Op::Binary(BinaryOp::Multiply));
//! assert_eq!(entry[x].users(), [divide]);
//!
//! hlo_ir::verify(&module)?;
//! assert!(module.to_text().contains("ROOT %y = f32[] multiply(%x, %quarter)"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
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
