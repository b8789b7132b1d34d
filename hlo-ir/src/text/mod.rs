//! Modules and values to and from XLA's HLO text.
//!
//! There is no separate lexer, since what a run of characters means depends on where it stands: `1_1x0_0` is a
//! padding and `{a = 1 : i32}` a backend config. Each kind of value has its reading beside its writing.

mod annotation;
mod attribute;
mod cursor;
mod devices;
mod fault;
mod header;
mod instruction;
mod literal;
mod parse;
mod print;
pub(crate) mod protobuf;
mod shape;
mod sharding;
mod string;
mod value;

use std::fmt;
use std::str::FromStr;

pub use parse::parse_module;

use crate::op::declaration::Plain;
use crate::{Literal, ReadError, ReplicaGroups, Shape, Sharding};
pub(crate) use cursor::Cursor;
pub(crate) use fault::Parsed;
pub(crate) use parse::{Places, Tail, parse_with_places};
pub(crate) use shape::with_layouts;

/// A value that text holds in the spelling `S`.
pub(crate) trait Text<S = Plain>: Sized {
    /// What stands between two such values in a list.
    const SEPARATOR: &str = ",";

    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self>;

    fn print(&self, out: &mut String);
}

/// Appends formatted text to a string.
macro_rules! put {
    ($out:expr, $($format:tt)+) => {{
        let _infallible = std::fmt::Write::write_fmt($out, format_args!($($format)+));
    }};
}
use put;

/// Prints `items` with `separator` between each two.
fn join<T>(
    out: &mut String,
    items: impl IntoIterator<Item = T>,
    separator: &str,
    mut print: impl FnMut(&mut String, T),
) {
    for (position, item) in items.into_iter().enumerate() {
        if position > 0 {
            out.push_str(separator);
        }
        print(out, item);
    }
}

/// Prints `items` between two brackets.
fn list<'a, T: Text + 'a>(out: &mut String, open: char, items: impl IntoIterator<Item = &'a T>, close: char) {
    out.push(open);
    join(out, items, T::SEPARATOR, |out, item| item.print(out));
    out.push(close);
}

/// Prints `prefix`, which is usually a key, and then `value`.
fn field(out: &mut String, prefix: &str, value: &impl Text) {
    out.push_str(prefix);
    value.print(out);
}

macro_rules! from_str {
    ($($type:ty),*) => {$(
        /// As in HLO text.
        impl FromStr for $type {
            type Err = ReadError;

            fn from_str(text: &str) -> Result<Self, ReadError> {
                let mut cursor = Cursor::new(text);
                cursor.value().and_then(|value| cursor.expect_end().map(|()| value)).map_err(|it| it.in_text(text))
            }
        }
    )*};
}
from_str!(Literal, ReplicaGroups, Shape, Sharding);

macro_rules! display {
    ($($type:ty),*) => {$(
        /// As in HLO text.
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut out = String::new();
                self.print(&mut out);
                f.pad(&out)
            }
        }
    )*};
}
display!(Literal, ReplicaGroups, Sharding);
