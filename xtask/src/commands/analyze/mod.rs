//! `hlo analyze`.

mod cost;
mod replication;

use anyhow::Result;
use clap::Subcommand;

use crate::status::Status;

/// Say what holds of a module without running it
#[derive(Subcommand)]
pub enum Analyze {
    Replication(replication::AnalyzeReplication),
    Cost(Box<cost::AnalyzeCost>),
}

impl Analyze {
    pub fn execute(self) -> Result<Status> {
        match self {
            Self::Replication(command) => command.execute(),
            Self::Cost(command) => command.execute(),
        }
    }
}
