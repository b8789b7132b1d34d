//! Choosing a device, and getting a module ready to run on it.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use hlo_analysis::Target;
use hlo_ir::{Literal, Module};

use crate::compile_options::{CompileFlags, Passes};

/// What runs a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Device {
    /// This machine's cores
    Host,
    /// NVIDIA GPUs
    Cuda,
    /// The plain evaluator, which needs no compiling
    Reference,
}

/// How exactly a GPU multiplies `f32` matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum MatmulPrecision {
    /// TF32 where the module allows it
    Default,
    /// Never TF32
    Highest,
}

/// Where and how to run.
#[derive(Args, Clone)]
#[command(about = None, long_about = None)]
pub struct DeviceFlags {
    /// What runs the module
    #[arg(long, value_enum, default_value_t = Device::Host, help_heading = "Devices")]
    pub device: Device,
    /// Whether a GPU may use TF32; other devices never do [default: `highest` when checking, else `default`]
    #[arg(long, value_enum, value_name = "PRECISION", help_heading = "Devices")]
    pub matmul_precision: Option<MatmulPrecision>,
    #[command(flatten)]
    pub passes: Passes,
    #[command(flatten)]
    compile: CompileFlags,
}

/// A module that is ready to run.
pub struct Program {
    runner: Runner,
    /// The instructions that are left after compiling.
    pub instruction_count: usize,
    /// From the parsed module to this program.
    pub compile_time: Duration,
}

enum Runner {
    Evaluator(Module),
}

impl DeviceFlags {
    /// Fails on flags that suit no module, so that many modules need not each report it.
    pub fn check(&self) -> Result<()> {
        if self.passes.pipeline()?.is_some() && self.device != Device::Reference {
            bail!("--passes and --stage need `--device reference`, since other devices run only scheduled modules");
        }
        Ok(())
    }

    /// Compiles `module` and loads it on the device.
    pub fn load(&self, mut module: Module) -> Result<Program> {
        self.check()?;
        let start = Instant::now();
        if self.device != Device::Reference {
            bail!("only `--device reference` is available");
        }
        if let Some(pipeline) = self.passes.pipeline()? {
            pipeline.run(&mut module, &self.compile.options(Target::host()))?;
        }
        let instruction_count = module.instruction_count();
        Ok(Program { runner: Runner::Evaluator(module), instruction_count, compile_time: start.elapsed() })
    }
}

impl Program {
    /// From each device's arguments to each device's result.
    pub fn run(&self, arguments: &[Vec<Literal>]) -> Result<Vec<Literal>> {
        match &self.runner {
            Runner::Evaluator(module) => Ok(hlo_analysis::evaluate(module, arguments)?),
        }
    }

    /// The times of `count` finished runs after a warm-up, with the arguments already on the device.
    pub fn time(&self, arguments: &[Vec<Literal>], count: usize) -> Result<Vec<Duration>> {
        match &self.runner {
            Runner::Evaluator(_) => time_runs(count, || self.run(arguments).map(drop)),
        }
    }

    /// One device's arena and scratch, without arguments and results. The evaluator plans no memory.
    pub fn temp_bytes(&self) -> Option<usize> {
        match &self.runner {
            Runner::Evaluator(_) => None,
        }
    }
}

fn time_runs(count: usize, mut run: impl FnMut() -> Result<()>) -> Result<Vec<Duration>> {
    run()?;
    let timed = |_| {
        let start = Instant::now();
        run().map(|()| start.elapsed())
    };
    (0..count).map(timed).collect()
}
