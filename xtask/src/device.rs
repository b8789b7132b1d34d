//! Choosing a device, and getting a module ready to run on it.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use hlo_analysis::{Distribution, Target};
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
    /// How global arrays are spread over the devices, where compiling has partitioned the module.
    distribution: Option<Distribution>,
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
        let global = (!module.config().partitioned).then(|| module.entry_signature());
        if let Some(pipeline) = self.passes.pipeline()? {
            pipeline.run(&mut module, &self.compile.options(Target::host()))?;
        }
        let distribution =
            global.filter(|_| module.config().partitioned).map(|it| Distribution::new(it, &module)).transpose()?;
        let instruction_count = module.instruction_count();
        Ok(Program {
            runner: Runner::Evaluator(module),
            distribution,
            instruction_count,
            compile_time: start.elapsed(),
        })
    }
}

impl Program {
    /// From arguments to results, as the module that was read has them: per device, or global for each replica.
    pub fn run(&self, arguments: &[Vec<Literal>]) -> Result<Vec<Literal>> {
        let results = self.run_per_device(&self.per_device(arguments)?)?;
        Ok(self.distribution.as_ref().map(|it| it.join(&results)).unwrap_or(results))
    }

    fn per_device<'a>(&self, arguments: &'a [Vec<Literal>]) -> Result<Cow<'a, [Vec<Literal>]>> {
        Ok(self.distribution.as_ref().map(|it| it.split(arguments)).transpose()?.map_or(arguments.into(), Cow::Owned))
    }

    fn run_per_device(&self, arguments: &[Vec<Literal>]) -> Result<Vec<Literal>> {
        match &self.runner {
            Runner::Evaluator(module) => Ok(hlo_analysis::evaluate(module, arguments)?),
        }
    }

    /// The times of `count` finished runs after a warm-up, with the arguments already on the device.
    pub fn time(&self, arguments: &[Vec<Literal>], count: usize) -> Result<Vec<Duration>> {
        let arguments = &self.per_device(arguments)?;
        match &self.runner {
            Runner::Evaluator(_) => time_runs(count, || self.run_per_device(arguments).map(drop)),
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
