//! One module for each subcommand.

pub mod analyze;
pub mod bench;
pub mod e2e;
pub mod opt;
pub mod run;
