//! Analyses of HLO modules, and the reference evaluator.

#![forbid(unsafe_code)]

mod device_groups;

pub use device_groups::{DeviceGroups, GroupError};

mod target;

pub use target::Target;
