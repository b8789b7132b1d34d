//! XLA's wire format for HLO modules, shapes and literals.
