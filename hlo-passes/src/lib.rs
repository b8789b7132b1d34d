//! Rewrites of HLO modules, and the compiler pipeline.
//!
//! This crate knows nothing of how a module is run: a device describes itself with a plain-data
//! [`Target`](hlo_analysis::Target).
//!
//! [`compile`] runs the whole pipeline, and a [`Pipeline`] any passes, your own [`Pass`]es among them:
//!
//! ```
//! use hlo_passes::{CompileOptions, Pipeline};
//!
//! let mut module = hlo_ir::parse_module("ENTRY main { x = f32[4] parameter(0)  a = negate(x)  ROOT b = negate(a) }")?;
//! Pipeline::from_names(["simplify"])?.run(&mut module, &CompileOptions::default())?;
//! assert_eq!(module.entry().root(), module.entry().parameters()[0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod check;
mod collectives;
mod compile;
mod copies;
mod domains;
mod error;
mod expand;
mod explain;
mod fusion;
mod layout;
mod pass;
mod pipeline;
mod prepare;
mod registry;
mod schedule;
mod sharding;
mod simplify;
mod spmd;

pub use check::{CheckError, Fault, Runner, Trial, adopt_partitioning, xla_dump_steps};
pub use collectives::AsyncCollectiveCreator;
pub use compile::{CompileOptions, Stage, compile};
pub use domains::{DomainCreator, DomainEdge, DomainIsolator, DomainRemover, DomainVerifier, ShardingDomainCreator};
pub use error::PassError;
pub use explain::{Explainer, ShardingTrace, TracedValue, resize_mesh};
pub use pass::{Changed, Context, Pass};
pub use pipeline::{PassReport, Pipeline, Report};
pub use schedule::LatencyHidingScheduler;
pub use sharding::custom_call::{CustomCallHelpers, CustomCallPartitioner, CustomCallShardingHelper, ShardedCall};
pub use sharding::sharding_origins;
pub use spmd::{CallPartition, collective_cause};
