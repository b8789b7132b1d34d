//! Seeded random programs for property tests. This module is no part of the public API and may change at any time.
//!
//! A compiled program may regroup sums, fuse multiply-adds and keep narrow floats wider, so its results need not have
//! the evaluator's bits. The generator therefore keeps most floats at small whole numbers, on which all of that is
//! exact, and carries a bound on the rounding error of the others. Only exact values reach a discontinuous op, and
//! each result is held to its own bound.
//!
//! ```
//! use hlo_analysis::testing::{ProgramOptions, RandomProgram};
//!
//! let program = RandomProgram::new(7, &ProgramOptions::on_devices(2, 2));
//! let rewritten = program.module.clone(); // Run a pass here.
//! program.assert_same_results(&rewritten);
//! ```

mod collective;
mod control;
mod elementwise;
mod indexing;
mod movement;
mod product;
mod random;
mod reduction;
mod scope;
mod value;

use std::cell::RefCell;

use hlo_ir::{Builder, ElementType, Literal, Module};

use crate::{Tolerance, compare, evaluate};
use random::Random;
use scope::{Scope, Shared};

/// A kind of step that a program may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Elementwise ops that are exact on whole numbers, and conversions.
    Elementwise,
    /// Division and transcendental functions.
    Inexact,
    /// Broadcast, reshape, transpose, reverse, slice, pad, concatenate, copy, tuples and barriers.
    Movement,
    /// Dynamic slices and updates, gather and scatter.
    Indexing,
    /// Reduce, of one array or several, and reduce-window.
    Reduction,
    /// Dot.
    Dot,
    /// Convolution.
    Convolution,
    /// Sort and top-k.
    Sort,
    /// Loops, conditionals and calls.
    Control,
    /// Map, select-and-scatter and FFT.
    Rare,
    /// Collectives and device ids. Left out on one device.
    Collective,
}

/// What programs are made of.
#[derive(Clone, Debug)]
pub struct ProgramOptions {
    /// The steps of the entry computation. Each is one op and whatever fits its operands to it.
    pub steps: usize,
    /// The number of replicas.
    pub replicas: usize,
    /// The number of partitions. With several, the module is already partitioned.
    pub partitions: usize,
    /// The kinds of step; one that is listed twice is twice as likely.
    pub families: Vec<Family>,
    /// The element types, likewise. `pred`, `s32`, `u32` and `f32` may occur even if they are not listed.
    pub element_types: Vec<ElementType>,
    /// Roughly the most elements of an array.
    pub element_limit: usize,
    /// Whether a dimension may have the size 0.
    pub zero_sizes: bool,
}

impl Default for ProgramOptions {
    fn default() -> Self {
        use ElementType::*;
        use Family::*;
        let common = [Elementwise, Elementwise, Inexact, Movement, Movement, Indexing, Reduction, Dot, Control];
        Self {
            steps: 12,
            replicas: 1,
            partitions: 1,
            families: [&common[..], &common, &[Convolution, Sort, Rare], &[Collective; 8]].concat(),
            element_types: [
                &[F32; 10][..],
                &[S32, S32, S32, Bf16, Bf16, F16, F64, Pred, S4, S8, S16, S64, U4, U8, U16, U32, U64],
                &[F8E4M3Fn, F8E5M2, C64, C128],
            ]
            .concat(),
            element_limit: 600,
            zero_sizes: true,
        }
    }
}

impl ProgramOptions {
    /// The default programs with collectives among `replicas` x `partitions` devices, on smaller arrays.
    pub fn on_devices(replicas: usize, partitions: usize) -> Self {
        Self { replicas, partitions, element_limit: 100, ..Self::default() }
    }
}

/// A valid module whose result is a flat tuple of arrays, and arguments for it.
#[derive(Clone, Debug)]
pub struct RandomProgram {
    /// The seed that it came from.
    pub seed: u64,
    /// The module.
    pub module: Module,
    /// Each device's arguments.
    pub arguments: Vec<Vec<Literal>>,
    /// For each element of the result, how far it may be from the true value.
    errors: Vec<f64>,
}

impl RandomProgram {
    /// The program that `seed` and `options` stand for.
    pub fn new(seed: u64, options: &ProgramOptions) -> Self {
        let arguments = RefCell::new(vec![Vec::new(); options.replicas * options.partitions]);
        let shared = Shared { random: Random::new(seed), options, arguments };
        let mut module = Module::empty(format!("random_{seed}"));
        let config = module.config_mut();
        (config.replica_count, config.partition_count) = (Some(options.replicas), Some(options.partitions));
        config.partitioned = options.partitions > 1;
        let mut errors = Vec::new();
        let entry = Builder::function(&mut module, "main", &[], |b, _| {
            let scope = Scope::entry(b, &shared);
            scope.take_steps(options.steps);
            let results = scope.results();
            errors = results.iter().map(|it| it.error).collect();
            b.tuple(&value::ids(&results))
        });
        module.set_entry(entry);
        Self { seed, module, arguments: shared.arguments.into_inner(), errors }
    }

    /// Holds each device's result against the evaluator's, and describes the first difference.
    ///
    /// # Panics
    /// If the evaluator fails, which is a fault in it or in the generator.
    pub fn check(&self, results: &[Literal]) -> Result<(), String> {
        let seed = self.seed;
        let wanted = evaluate(&self.module, &self.arguments).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        if results.len() != wanted.len() {
            return Err(format!("seed {seed}: got results of {} devices, want {}", results.len(), wanted.len()));
        }
        for (device, (got, want)) in results.iter().zip(&wanted).enumerate() {
            if !got.shape().is_compatible(want.shape()) {
                return Err(format!("seed {seed}: got {}, want {}", got.shape(), want.shape()));
            }
            for (number, (got, want)) in got.leaves().into_iter().zip(want.leaves()).enumerate() {
                // Both sides may be off, in opposite directions.
                let allowed = 2.0 * self.errors[number];
                if let Some(mismatch) = compare(got, want, Tolerance::new(allowed, 0.0, 0.0)).mismatch {
                    let shape = want.shape();
                    return Err(format!(
                        "seed {seed}, device {device}, element {number} ({shape} ± {allowed:.1e}): {mismatch}"
                    ));
                }
            }
        }
        Ok(())
    }

    /// Panics unless `rewritten` is valid and has this program's results in the evaluator.
    #[track_caller]
    pub fn assert_same_results(&self, rewritten: &Module) {
        let results = evaluate(rewritten, &self.arguments).map_err(|error| format!("seed {}: {error}", self.seed));
        if let Err(difference) = results.and_then(|results| self.check(&results)) {
            panic!("{difference}");
        }
    }
}
