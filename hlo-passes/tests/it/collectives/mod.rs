//! Optimisations of collectives, their splitting and scheduling, and domains.

mod domains;
mod files;
mod overlap;
mod properties;
mod splitting;

use hlo_analysis::Target;
use hlo_ir::Module;
use hlo_passes::{CompileOptions, PassError, Pipeline, Report};

fn parse(text: &str) -> Module {
    hlo_ir::parse_module(text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn run(pipeline: &Pipeline, module: &mut Module, target: Target) -> Result<Report, PassError> {
    let mut options = CompileOptions::new(target);
    options.verify_each = true;
    pipeline.run(module, &options)
}

fn named(passes: &str) -> Pipeline {
    Pipeline::from_names(passes.split(',')).unwrap()
}
