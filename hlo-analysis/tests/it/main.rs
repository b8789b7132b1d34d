//! Tests of the analyses and the evaluator through their public API.

mod random_programs;
