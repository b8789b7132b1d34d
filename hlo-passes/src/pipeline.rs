//! Sequences of passes, with the checking, timing and dumping that goes on between them.

use std::time::{Duration, Instant};

use hlo_ir::{Module, verify};

use crate::{Changed, CompileOptions, Context, Pass, PassError};

/// Passes in order, some of them repeated until they change nothing.
#[derive(Default)]
pub struct Pipeline {
    steps: Vec<Step>,
}

enum Step {
    Pass(Box<dyn Pass>),
    FixedPoint { passes: Vec<Box<dyn Pass>>, round_limit: usize },
}

/// What a pipeline did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// Every run of a pass, in order.
    pub passes: Vec<PassReport>,
    /// The first pass of each fixed point that stopped at its limit of rounds. The module is right all the same.
    pub unsettled: Vec<String>,
    /// What the passes found right but costly, for the user to read.
    pub warnings: Vec<String>,
}

/// One run of one pass.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PassReport {
    /// The name of the pass.
    pub name: String,
    /// Whether it did anything.
    pub changed: Changed,
    /// The time that it took, without checks and dumps.
    pub duration: Duration,
    /// The instructions that the module had afterwards.
    pub instruction_count: usize,
}

impl Pipeline {
    /// A pipeline that does nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// This pipeline, and then `pass`.
    #[must_use]
    pub fn then(mut self, pass: impl Pass + 'static) -> Self {
        self.steps.push(Step::Pass(Box::new(pass)));
        self
    }

    /// This pipeline, and then `other`.
    #[must_use]
    pub fn then_all(mut self, other: Self) -> Self {
        self.steps.extend(other.steps);
        self
    }

    /// This pipeline, and then the passes of `body` in turn until none has anything to do, `round_limit` times at most.
    ///
    /// Each pass is taken to leave nothing for an immediate second run of itself.
    #[must_use]
    pub fn then_repeat(mut self, body: Self, round_limit: usize) -> Self {
        self.steps.push(Step::FixedPoint { passes: body.into_passes().collect(), round_limit });
        self
    }

    /// Verifies `module` and runs the passes on it. The stage in `options` plays no part.
    pub fn run(&self, module: &mut Module, options: &CompileOptions) -> Result<Report, PassError> {
        self.run_observed(module, options, &mut |_, _| {})
    }

    /// As [`Pipeline::run`], showing the module to `observer` after each pass.
    pub fn run_observed(
        &self,
        module: &mut Module,
        options: &CompileOptions,
        observer: &mut dyn FnMut(&PassReport, &Module),
    ) -> Result<Report, PassError> {
        let mut context = Context::new(options.target.clone());
        context.fast_math = options.fast_math;
        context.memory_limit_bytes = options.memory_limit_bytes;
        context.collective_matmul = options.collective_matmul;
        context.custom_calls = options.custom_calls.clone();
        let mut run = Run { module, context, options, observer, report: Report::default() };
        run.begin()?;
        for step in &self.steps {
            match step {
                Step::Pass(pass) => drop(run.pass(&**pass)?),
                Step::FixedPoint { passes, round_limit } => run.fixed_point(passes, *round_limit)?,
            }
        }
        run.report.warnings = run.context.take_warnings();
        Ok(run.report)
    }

    pub(crate) fn into_passes(self) -> impl Iterator<Item = Box<dyn Pass>> {
        self.steps.into_iter().flat_map(|step| match step {
            Step::Pass(pass) => vec![pass],
            Step::FixedPoint { passes, .. } => passes,
        })
    }
}

impl From<Box<dyn Pass>> for Pipeline {
    fn from(pass: Box<dyn Pass>) -> Self {
        Self { steps: vec![Step::Pass(pass)] }
    }
}

struct Run<'a> {
    module: &'a mut Module,
    context: Context,
    options: &'a CompileOptions,
    observer: &'a mut dyn FnMut(&PassReport, &Module),
    report: Report,
}

impl Run<'_> {
    fn begin(&mut self) -> Result<(), PassError> {
        verify(self.module).map_err(PassError::InvalidInput)
    }

    fn fixed_point(&mut self, passes: &[Box<dyn Pass>], round_limit: usize) -> Result<(), PassError> {
        let mut settled = 0;
        for pass in passes.iter().cycle().take(passes.len().saturating_mul(round_limit)) {
            settled = if self.pass(&**pass)? == Changed::Yes { 1 } else { settled + 1 };
            if settled == passes.len() {
                return Ok(());
            }
        }
        self.report.unsettled.extend(passes.first().map(|pass| pass.name().to_owned()));
        Ok(())
    }

    fn pass(&mut self, pass: &dyn Pass) -> Result<Changed, PassError> {
        let start = Instant::now();
        let changed = pass.run(self.module, &self.context)?;
        if changed == Changed::Yes && !pass.keeps_schedule() {
            drop_schedule(self.module);
        }
        let (duration, instruction_count) = (start.elapsed(), self.module.instruction_count());
        let report = PassReport { name: pass.name().to_owned(), changed, duration, instruction_count };
        if self.options.verify_each {
            verify(self.module).map_err(|problems| PassError::BrokenByPass { pass: report.name.clone(), problems })?;
        }
        (self.observer)(&report, self.module);
        self.report.passes.push(report);
        Ok(changed)
    }
}

fn drop_schedule(module: &mut Module) {
    for id in module.ids() {
        module[id].set_schedule(None);
    }
}
