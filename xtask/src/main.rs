//! The `hlo` command line.

fn main() {}
