//! Analyses of HLO modules, and the reference evaluator.
