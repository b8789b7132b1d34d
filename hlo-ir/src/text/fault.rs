//! Faults in text, and how they are shown.

use std::ops::Range;

use crate::ReadError;

/// The characters of a line that are shown on each side of a fault. Lines of real modules reach megabytes.
const CONTEXT: usize = 72;

pub(crate) type Parsed<T = ()> = Result<T, Box<Fault>>;

/// What is wrong with some bytes of a text.
#[derive(Debug)]
pub(crate) struct Fault {
    span: Range<usize>,
    message: String,
}

impl Fault {
    #[cold]
    pub fn new(span: Range<usize>, message: impl Into<String>) -> Box<Self> {
        Box::new(Self { span, message: message.into() })
    }

    /// `word` is none of the `known` words for a `what`.
    #[cold]
    pub fn unknown<'a>(
        span: Range<usize>,
        what: &str,
        word: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Box<Self> {
        let known: Vec<_> = known.into_iter().collect();
        let hint = match nearest(word, &known) {
            Some(near) => format!("; did you mean `{near}`?"),
            None if (1..=12).contains(&known.len()) => {
                let mut known = known;
                known.sort_unstable();
                format!("; the choices are `{}`", known.join("`, `"))
            }
            None => String::new(),
        };
        Self::new(span, format!("there is no {what} `{}`{hint}", shown(word.chars().take(CONTEXT))))
    }

    /// The error, with the line of `text` that it is in.
    pub fn in_text(self, text: &str) -> ReadError {
        let (before, rest) = text.split_at(self.span.start);
        let line = before.bytes().filter(|&byte| byte == b'\n').count() + 1;
        let before = before.rsplit('\n').next().unwrap_or_default();
        let rest = rest.lines().next().unwrap_or_default();
        let column = before.chars().count() + 1;

        let cut = (column - 1).saturating_sub(CONTEXT);
        let lead = format!("{}{}", if cut > 0 { "..." } else { "" }, shown(before.chars().skip(cut)));
        let tail = shown(rest.chars().take(2 * CONTEXT));
        let more = if rest.chars().nth(2 * CONTEXT).is_some() { "..." } else { "" };
        let width = rest.char_indices().take(2 * CONTEXT).take_while(|(at, _)| *at < self.span.len()).count();
        let (margin, indent) = (" ".repeat(line.to_string().len()), " ".repeat(lead.chars().count()));
        let carets = "^".repeat(width.max(1));
        let excerpt = format!("{margin} |\n{line} | {lead}{tail}{more}\n{margin} | {indent}{carets}");
        ReadError::Syntax { message: shown(self.message.chars()), file: None, line, column, excerpt }
    }
}

/// The characters, one for one, with none left that a terminal would act on.
fn shown(characters: impl Iterator<Item = char>) -> String {
    let inert = |it: char| match it {
        '\t' | '\r' | '\n' => ' ',
        _ if it.is_control() => char::REPLACEMENT_CHARACTER,
        _ => it,
    };
    characters.map(inert).collect()
}

/// The known word that `word` is most likely a slip for.
fn nearest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    if word.len() > 2 * CONTEXT {
        return None;
    }
    let (word, allowed) = (word.to_ascii_lowercase(), (word.len() / 3).clamp(1, 4));
    let close = known.iter().filter(|it| it.len().abs_diff(word.len()) <= allowed);
    let close = close.map(|&it| (strsim::osa_distance(&word, &it.to_ascii_lowercase()), it));
    let slip = close.filter(|&(distance, _)| distance <= allowed && distance < word.len()).min().map(|(_, it)| it);
    let longer = known.iter().copied().filter(|it| word.len() >= 3 && it.starts_with(&word));
    slip.or_else(|| longer.min_by_key(|it| (it.len(), *it)))
}
