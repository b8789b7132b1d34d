//! One module for each subcommand.

pub mod bench;
pub mod e2e;
pub mod opt;
pub mod run;
