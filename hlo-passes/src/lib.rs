//! Rewrites of HLO modules, and the compiler pipeline.
