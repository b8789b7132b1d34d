//! Collectives through NCCL: thunks that are usable alone, and their use by an executable.

mod communicators;
mod config;
mod exchange;
mod ragged;
mod rendezvous;
mod thunk;

pub use communicators::Communicators;
pub use config::{CollectiveConfig, CollectiveOperand, Refusal};
pub(super) use exchange::Exchange;
pub(super) use rendezvous::Rendezvous;
pub use thunk::{AllGatherThunk, CollectiveThunk, Participant};
