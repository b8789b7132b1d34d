//! Finding a module in a log or in Markdown.

use crate::ReadError;
use crate::names::is_name_byte;

/// `text` with all that is not the module's blanked out, so that lines keep their numbers; `None` if there is no
/// sign of a module. What follows the entry is left for the parser to ignore.
pub(super) fn strip(text: &str) -> Result<Option<String>, ReadError> {
    let mut lines: Vec<&str> = text.lines().collect();
    let mut headers = (0..lines.len()).filter_map(|number| Some((number, header(lines[number])?)));
    let (first, second) = (headers.next(), headers.next());
    if let Some(((first, _), (second, _))) = first.zip(second) {
        let (first, second) = (first + 1, second + 1);
        let message = format!("there are several modules here, from line {first} and from line {second}; keep one");
        return Err(ReadError::Format { message });
    }
    if let Some((number, header)) = first {
        lines[..number].fill("");
        lines[number] = header;
    }
    strip_log_prefixes(&mut lines);
    let start = first.map(|(number, _)| number).or_else(|| start_without_header(&lines));
    let Some(start) = start else {
        return Ok(None);
    };
    lines[..start].fill("");
    lines.truncate(start + lines[start..].iter().take_while(|line| !is_fence(line)).count());
    if !lines.iter().any(|line| line.trim_start().starts_with("ENTRY")) {
        // Code after the last brace is a computation that has been cut short, which the parser must see.
        let end = lines.iter().rposition(|line| line.trim_start().starts_with('}')).map_or(0, |number| number + 1);
        if end > 0 && !lines[end..].iter().any(|line| is_code(line) || line.starts_with('%')) {
            lines.truncate(end);
        }
    }
    Ok(Some(lines.join("\n")))
}

/// The line from `HloModule` on, if a name and then a comma, a computation or nothing follow that word.
fn header(line: &str) -> Option<&str> {
    let (before, header) = line.split_at(line.find("HloModule ")?);
    let after_name = header["HloModule ".len()..].trim_start_matches(['%', ' ']);
    let after_name = after_name.trim_start_matches(|it: char| it.is_ascii() && is_name_byte(it as u8)).trim();
    let is_quoted = before.contains("//") || before.trim_start().starts_with('"') || before.trim_end().ends_with('"');
    (!is_quoted && (after_name.is_empty() || after_name.starts_with(',') || after_name.starts_with("ENTRY ")))
        .then_some(header)
}

/// XLA logs a module with a prefix on every line. In a module that has none, such a line is an interruption.
fn strip_log_prefixes(lines: &mut [&str]) {
    let is_logged = lines.iter().filter_map(|line| log_message(line)).any(|it| it.starts_with("ENTRY "));
    for line in lines {
        if let Some(message) = log_message(line) {
            *line = if is_logged { message } else { "" };
        }
    }
}

/// What follows `I0102 03:04:05.678 9 file.cc:10] ` or `2025-01-02 03:04:05.678: I file.cc:10] `.
fn log_message(line: &str) -> Option<&str> {
    let is_stamp = |it: &[u8]| it.iter().all(u8::is_ascii_digit);
    let is_log = match line.as_bytes().get(..6)? {
        [b'I' | b'W' | b'E' | b'F', date @ .., b' '] => is_stamp(date),
        [year @ .., b'-', _] => is_stamp(year),
        _ => false,
    };
    is_log.then(|| line.split_once(']').map_or("", |(_, message)| message.strip_prefix(' ').unwrap_or(message)))
}

fn is_fence(line: &str) -> bool {
    line.trim_start().starts_with("```") || line.trim_start().starts_with("~~~")
}

/// Whether a line opens a computation or defines an instruction.
fn is_code(line: &str) -> bool {
    let defines = line.split_once(" = ").is_some_and(|(_, rest)| rest.contains('(') && rest.contains('['));
    defines || line.trim_end().ends_with('{') || line.trim_start().starts_with("ENTRY ")
}

/// The first line after a fence, or else the first that opens a computation, if no broken code stands before it.
fn start_without_header(lines: &[&str]) -> Option<usize> {
    if let Some(fence) = lines.iter().position(|line| is_fence(line)) {
        return Some(fence + 1);
    }
    let start = lines.iter().position(|line| is_code(line)).filter(|&it| lines[it].contains('{'))?;
    let is_header = |line: &&str| {
        let word = line.split_whitespace().next().filter(|it| it.len() < 16);
        word.is_some_and(|it| strsim::osa_distance(&it.to_lowercase(), "hlomodule") <= 2)
    };
    let opens = lines[start].split_once('{').is_some_and(|(head, _)| !head.contains('='));
    (opens && !lines[..start].iter().any(is_header)).then_some(start)
}
