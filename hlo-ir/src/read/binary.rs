//! The three messages that hold a module.

use hlo_proto::{HloModuleProto, HloProto, HloSnapshot, Message};

use super::ModuleFile;
use crate::wire::Wire;
use crate::{Literal, Module, ReadError};

/// The message that a proto is. Each holds the one before it as its field 1.
#[derive(Clone, Copy)]
pub(super) enum Wrapping {
    Module,
    Dump,
    Snapshot,
}

impl Wrapping {
    /// Field 1 of a module is its name, which unlike a message has no keys of further fields in it.
    pub fn of_binary(bytes: &[u8]) -> Self {
        fn inner(bytes: &[u8]) -> Option<&[u8]> {
            first_field(bytes).filter(|field| field.iter().any(|byte| matches!(byte, 0x12 | 0x1a)))
        }
        inner(bytes).map_or(Self::Module, |dump| inner(dump).map_or(Self::Dump, |_| Self::Snapshot))
    }

    /// The message that has a field called `key`.
    pub fn of_key(key: &str) -> Self {
        match key {
            "hlo" | "arguments" | "result" | "execution_platform" => Self::Snapshot,
            "hlo_module" | "buffer_assignment" => Self::Dump,
            _ => Self::Module,
        }
    }

    pub fn message_name(self) -> &'static str {
        match self {
            Self::Module => "HloModuleProto",
            Self::Dump => "HloProto",
            Self::Snapshot => "HloSnapshot",
        }
    }
}

/// As much as is there of a message's field 1.
fn first_field(mut bytes: &[u8]) -> Option<&[u8]> {
    use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};
    loop {
        match decode_key(&mut bytes).ok()? {
            (1, WireType::LengthDelimited) => {
                let length = prost::decode_length_delimiter(&mut bytes).ok()?;
                return Some(&bytes[..length.min(bytes.len())]);
            }
            (tag, wire_type) => skip_field(wire_type, tag, &mut bytes, DecodeContext::default()).ok()?,
        }
    }
}

pub(super) fn read_binary(bytes: &[u8], wrapping: Wrapping) -> Result<ModuleFile, ReadError> {
    let wrapped = |dump| HloSnapshot { hlo: Some(dump), ..HloSnapshot::default() };
    let snapshot = match wrapping {
        Wrapping::Module => HloModuleProto::decode(bytes).map(|it| wrapped(HloProto { hlo_module: Some(it) })),
        Wrapping::Dump => HloProto::decode(bytes).map(wrapped),
        Wrapping::Snapshot => HloSnapshot::decode(bytes),
    };
    let foreign = |cause: &dyn std::fmt::Display| ReadError::Format {
        message: format!(
            "neither HLO text nor a whole {}; is it cut short, or another kind of file? ({cause})",
            wrapping.message_name()
        ),
    };
    let snapshot = snapshot.map_err(|error| foreign(&error))?;
    let module = snapshot.hlo.and_then(|it| it.hlo_module).filter(|it| !it.computations.is_empty());
    let module = Module::from_proto(&module.ok_or_else(|| foreign(&"it has no computations"))?)?;

    let has_arguments = !snapshot.arguments.is_empty()
        || matches!(wrapping, Wrapping::Snapshot) && module.entry().parameters().is_empty();
    let argument = |(number, wire)| {
        Literal::import(&wire).map_err(|message| ReadError::invalid(format_args!("argument {number}"), message))
    };
    let arguments = snapshot.arguments.into_iter().enumerate().map(argument).collect::<Result<_, _>>()?;
    let result = snapshot.result.filter(|it| it.shape.is_some()).as_ref().map(Literal::import).transpose();
    let result = result.map_err(|message| ReadError::invalid("the stored result", message))?;
    Ok(ModuleFile { module, arguments: has_arguments.then_some(arguments), result })
}
