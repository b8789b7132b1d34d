//! Reading a file in any of the formats, told apart by content.

mod binary;
mod encoding;
mod foreign;
mod surroundings;

use std::borrow::Cow;

use crate::text::{Places, Tail, parse_with_places, protobuf};
use crate::{Literal, Module, ReadError};
use binary::{Wrapping, read_binary};

/// What a file holds: a module, and with a snapshot the values of one run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModuleFile {
    /// The module, which has not been verified.
    pub module: Module,
    /// One value for each parameter.
    pub arguments: Option<Vec<Literal>>,
    /// The value that the run gave.
    pub result: Option<Literal>,
}

/// Reads HLO text, or an `HloModuleProto`, `HloProto` or `HloSnapshot` in binary or as protobuf text.
///
/// Text may be UTF-8 or UTF-16 with either kind of line ends, and may stand in a log or between Markdown's code
/// fences.
///
/// # Errors
/// If the bytes are none of these, or are cut short, or describe no well-formed module.
pub fn read(bytes: &[u8]) -> Result<ModuleFile, ReadError> {
    foreign::refuse_by_signature(bytes)?;
    let Some(text) = encoding::decode(bytes) else {
        return read_binary(bytes, Wrapping::of_binary(bytes));
    };
    if let Some(wrapping) = protobuf::first_key(&text).map(Wrapping::of_key) {
        return read_binary(&protobuf::to_binary(&text, wrapping.message_name())?, wrapping);
    }
    read_text(text).map(|(module, ..)| ModuleFile { module, arguments: None, result: None })
}

/// The text of the module that `bytes` hold, and the places in it, if they are HLO text.
pub(crate) fn places(bytes: &[u8]) -> Option<(Cow<'_, str>, Places)> {
    read_text(encoding::decode(bytes)?).ok().map(|(_, text, places)| (text, places))
}

/// A text that is a module as it stands is never searched for one.
fn read_text(text: Cow<'_, str>) -> Result<(Module, Cow<'_, str>, Places), ReadError> {
    let error = match parse_with_places(&text, Tail::Refused) {
        Ok((module, places)) => return Ok((module, text, places)),
        Err(error) => error,
    };
    foreign::refuse_text(&text)?;
    let bare = surroundings::strip(&text)?.ok_or(error)?;
    let (module, places) = parse_with_places(&bare, Tail::Ignored)?;
    Ok((module, bare.into(), places))
}
