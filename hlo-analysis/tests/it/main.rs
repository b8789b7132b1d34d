//! Tests of the analyses and the evaluator through their public API.

mod cost;
mod evaluator;
mod random_programs;
mod replication;
mod round_trip;
