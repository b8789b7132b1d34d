//! From an instruction back to the line of the user's program that made it.

use std::fmt;

use crate::{Instruction, Module};

/// A place in the program that a module was exported from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct SourceLocation<'a> {
    /// The file, as the framework spelled it.
    pub file: &'a str,
    /// The line, from 1; 0 where it is not known.
    pub line: u32,
    /// The column, as the framework counts it.
    pub column: u32,
    /// The enclosing function, which only stack frames record.
    pub function: Option<&'a str>,
}

impl Module {
    /// The innermost place that `instruction` came from, if its metadata name one.
    pub fn source_location<'a>(&'a self, instruction: &'a Instruction) -> Option<SourceLocation<'a>> {
        self.call_stack(instruction).next()
    }

    /// The calls that led to `instruction`, innermost first. Metadata without a stack frame give at most one.
    pub fn call_stack<'a>(&'a self, instruction: &'a Instruction) -> impl Iterator<Item = SourceLocation<'a>> {
        let metadata = instruction.metadata();
        let innermost = metadata.and_then(|it| self.stack_frame(it.stack_frame_id));
        let plain = metadata.filter(|it| innermost.is_none() && !it.source_file.is_empty()).map(|it| SourceLocation {
            file: &it.source_file,
            line: it.source_line.max(0).unsigned_abs(),
            column: it.source_column.max(0).unsigned_abs(),
            function: None,
        });
        let frames = std::iter::successors(innermost, |&(_, parent)| self.stack_frame(parent));
        frames.map(|(location, _)| location).chain(plain)
    }

    /// The place of a frame, and the id of its caller's.
    fn stack_frame(&self, id: i32) -> Option<(SourceLocation<'_>, i32)> {
        fn entry<T>(table: &[T], id: i32) -> Option<&T> {
            table.get(usize::try_from(id).ok()?.checked_sub(1)?)
        }
        let index = self.config().stack_frames.as_ref()?;
        let frame = entry(&index.stack_frames, id)?;
        let place = entry(&index.file_locations, frame.file_location_id)?;
        let location = SourceLocation {
            file: entry(&index.file_names, place.file_name_id)?,
            line: place.line.max(0).unsigned_abs(),
            column: place.column.max(0).unsigned_abs(),
            function: entry(&index.function_names, place.function_name_id).map(String::as_str),
        };
        Some((location, frame.parent_frame_id))
    }
}

/// `file:line`, then ` in function` where that is known.
impl fmt::Display for SourceLocation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)?;
        self.function.map_or(Ok(()), |function| write!(f, " in {function}"))
    }
}
