//! Why a module or a value could not be read.

use std::fmt::Display;

/// Input that is no valid module or value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// A fault at one place in HLO text or protobuf text.
    #[error("{message}\n --> {}{line}:{column}\n{excerpt}", .file.as_ref().map_or(String::new(), |it| format!("{it}:")))]
    #[non_exhaustive]
    Syntax {
        /// What was expected and what was found.
        message: String,
        /// The file, once [`ReadError::in_file`] has named it.
        file: Option<String>,
        /// The line, from 1.
        line: usize,
        /// The column in characters, from 1.
        column: usize,
        /// The line itself, with carets under the fault.
        excerpt: String,
    },
    /// A proto that decodes, but whose fields make no sense.
    #[error("{place}: {message}")]
    #[non_exhaustive]
    Invalid {
        /// The instruction, computation or value, by name.
        place: String,
        /// What is wrong with it.
        message: String,
    },
    /// Bytes in none of the formats, or cut short.
    #[error("{message}")]
    #[non_exhaustive]
    Format {
        /// What the bytes were taken for, and why they are not that.
        message: String,
    },
}

impl ReadError {
    /// The same error with `name` as the file that its line and column are in.
    #[must_use]
    pub fn in_file(mut self, name: impl Into<String>) -> Self {
        if let Self::Syntax { file, .. } = &mut self {
            *file = Some(name.into());
        }
        self
    }

    pub(crate) fn invalid(place: impl Display, message: String) -> Self {
        Self::Invalid { place: place.to_string(), message }
    }
}
