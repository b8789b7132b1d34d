//! Passes that make communication cheaper, and that split it into starts and dones.

mod async_pair;

pub(crate) use async_pair::AsyncPair;
