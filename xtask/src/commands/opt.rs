//! `hlo opt`.

use std::io::Write;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use hlo_analysis::Target;
use hlo_passes::Report;
use hlo_proto::Message;

use crate::compile_options::{CompileFlags, Passes};
use crate::input::{Check, Input};
use crate::status::Status;
use crate::{output, units};

/// Rewrite a module, or with no passes only convert it between text and protobuf
#[derive(Args)]
pub struct Opt {
    /// Write here: an HloModuleProto if the name ends in .pb, else text [default: text on standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    input: Input,
    /// The device to compile for: host or h100
    #[arg(long, default_value = "host", value_parser = target, help_heading = "Compiling")]
    target: Target,
    #[command(flatten)]
    passes: Passes,
    #[command(flatten)]
    compile: CompileFlags,
    /// Print each pass's time and the instructions that it leaves
    #[arg(long, help_heading = "Compiling")]
    time_passes: bool,
}

pub fn target(name: &str) -> Result<Target> {
    Target::preset(name).context("there are host and h100")
}

impl Opt {
    pub fn execute(self) -> Result<Status> {
        let pipeline = self.passes.pipeline()?;
        let mut module = self.input.read(if pipeline.is_some() { Check::Valid } else { Check::Nothing })?.module;
        if let Some(pipeline) = pipeline {
            let report = self.compile.run(&pipeline, &mut module, self.target);
            let report = report.with_context(|| self.input.file.display().to_string())?;
            if self.time_passes {
                print_times(&report)?;
            }
        }
        // The process ends next, and frees a large module far sooner than dropping it would.
        let module = ManuallyDrop::new(module);
        match self.output.filter(|path| path != Path::new("-")) {
            Some(path) if output::extension(&path) == "pb" => {
                output::write_file(&path, &ManuallyDrop::new(module.to_proto()).encode_to_vec())?;
            }
            Some(path) => output::write_file(&path, module.to_text().as_bytes())?,
            None => std::io::stdout().write_all(module.to_text().as_bytes())?,
        }
        Ok(Status::Fine)
    }
}

fn print_times(report: &Report) -> Result<()> {
    let width = report.passes.iter().map(|pass| pass.name.len()).max().unwrap_or(0);
    for pass in &report.passes {
        let (name, time, count) = (&pass.name, units::time(pass.duration), pass.instruction_count);
        writeln!(std::io::stderr(), "{name:width$}  {time:>8}  {count:>7} instructions")?;
    }
    Ok(())
}
