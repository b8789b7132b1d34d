//! What a pass is, and what it is told.

use std::ops::{BitOr, BitOrAssign};
use std::sync::{Arc, Mutex, PoisonError};

use hlo_analysis::Target;
use hlo_ir::Module;

use crate::{CustomCallHelpers, PassError};

/// A rewrite that takes a valid module to a valid module with the same results.
pub trait Pass: Send + Sync {
    /// The name in reports and on the command line; XLA's, where XLA has such a pass.
    fn name(&self) -> &str;

    /// Rewrites `module`. After an error the module may be left half done.
    fn run(&self, module: &mut Module, context: &Context) -> Result<Changed, PassError>;

    /// Whether the pass keeps a schedule in step with its edits. If not, a pipeline drops the schedule after a change.
    fn keeps_schedule(&self) -> bool {
        false
    }
}

/// What passes may know besides the module.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Context {
    /// The device to compile for.
    pub target: Target,
    /// Whether a rewrite may change where an infinity, a NaN or the sign of a zero occurs.
    pub fast_math: bool,
    /// As [`CompileOptions::memory_limit_bytes`](crate::CompileOptions::memory_limit_bytes).
    pub memory_limit_bytes: Option<usize>,
    /// What is known of custom calls.
    pub custom_calls: CustomCallHelpers,
    /// Whether a dot and the collective beside it may become a loop in which they overlap.
    pub collective_matmul: bool,
    warnings: Arc<Mutex<Vec<String>>>,
}

impl Context {
    /// Exact arithmetic on `target`.
    pub fn new(target: Target) -> Self {
        Self {
            target,
            fast_math: false,
            memory_limit_bytes: None,
            custom_calls: CustomCallHelpers::default(),
            collective_matmul: false,
            warnings: Arc::default(),
        }
    }

    /// Tells the user of something that is right but costly. A pipeline puts it in its report.
    pub fn warn(&self, message: String) {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).push(message);
    }

    /// The warnings since the last call.
    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Default for Context {
    fn default() -> Self {
        Self::new(Target::host())
    }
}

/// Whether a pass did anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Changed {
    /// The module is as it was.
    #[default]
    No,
    /// The module differs.
    Yes,
}

impl From<bool> for Changed {
    fn from(changed: bool) -> Self {
        if changed { Self::Yes } else { Self::No }
    }
}

impl BitOr for Changed {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self::from(self == Self::Yes || other == Self::Yes)
    }
}

impl BitOrAssign for Changed {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

/// A pass without options: a name and a function.
#[derive(Clone, Copy)]
pub(crate) struct FunctionPass(pub &'static str, pub fn(&mut Module, &Context) -> Result<Changed, PassError>);

impl Pass for FunctionPass {
    fn name(&self) -> &str {
        self.0
    }

    fn run(&self, module: &mut Module, context: &Context) -> Result<Changed, PassError> {
        self.1(module, context)
    }
}
