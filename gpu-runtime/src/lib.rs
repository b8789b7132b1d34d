//! Runs scheduled HLO modules: kernels, thunks, an executor and communicators.
//!
//! This crate does not compile: `hlo-passes` does, for the [`DeviceKind::target`] given here, and neither knows the
//! other. It never calls the reference evaluator, so that the two can be held against each other.
//!
//! ```
//! use gpu_runtime::{DeviceKind, Executable, LoadOptions};
//! use hlo_ir::Literal;
//! use hlo_passes::{CompileOptions, compile};
//!
//! let mut module = hlo_ir::parse_module(
//!     "ENTRY main {
//!        x = f32[3] parameter(0)
//!        ROOT square = f32[3] multiply(x, x)
//!      }",
//! )?;
//! compile(&mut module, &CompileOptions::new(DeviceKind::Host.target()))?;
//! let executable = Executable::load(&module, &LoadOptions::default())?;
//! let results = executable.run(&[vec![Literal::from_slice([3], &[1.0f32, 2.0, 3.0]).unwrap()]])?;
//! assert_eq!(results[0].as_slice::<f32>(), Some(&[1.0, 4.0, 9.0][..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cluster;
pub mod cuda;
mod custom_call;
mod error;
mod executable;
mod executor;
mod host;
mod kernel;
mod program;
mod queues;

pub use cluster::World;
pub use custom_call::{CallFrame, CustomCalls};
pub use error::RuntimeError;
pub use executable::{DeviceKind, Executable, LoadOptions, Staged};
pub use executor::{Event, Stream};
pub use host::InstructionSet;
pub use queues::{Port, Queues};
