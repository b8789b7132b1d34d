//! Numbers for values, equal only where the values are on every device, and the contents of the few small integers
//! that follow from constants and ids.

use std::num::NonZeroUsize;

use hlo_ir::Literal;
use rustc_hash::FxHashMap;

/// Stands for one array on each device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ValueNumber(NonZeroUsize);

#[derive(Debug, Default)]
pub(super) struct Values {
    count: usize,
    /// One array for each device, or one for all.
    contents: FxHashMap<ValueNumber, Vec<Literal>>,
}

impl Values {
    /// A value of which nothing is known.
    pub fn fresh(&mut self) -> ValueNumber {
        self.count += 1;
        ValueNumber(NonZeroUsize::MIN.saturating_add(self.count))
    }

    pub fn known(&mut self, contents: Vec<Literal>) -> ValueNumber {
        let number = self.fresh();
        self.contents.insert(number, contents);
        number
    }

    pub fn is_known(&self, value: ValueNumber) -> bool {
        self.contents.contains_key(&value)
    }

    pub fn on_device(&self, value: ValueNumber, device: usize) -> Option<&Literal> {
        match &self.contents.get(&value)?[..] {
            [everywhere] => Some(everywhere),
            each => each.get(device),
        }
    }
}
