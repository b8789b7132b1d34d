//! Strings with C's escapes, and values in braces that are kept as they are written.

use super::fault::{Fault, Parsed};
use super::{Cursor, Text, put};

impl Text for String {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let start = cursor.at();
        let bytes = cursor.quoted()?;
        cursor.utf8(start, bytes)
    }

    fn print(&self, out: &mut String) {
        quote(out, self.as_bytes(), '"');
    }
}

impl Text for Box<str> {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        cursor.value().map(String::into_boxed_str)
    }

    fn print(&self, out: &mut String) {
        quote(out, self.as_bytes(), '"');
    }
}

impl Text for Box<[u8]> {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        cursor.quoted().map(Vec::into_boxed_slice)
    }

    fn print(&self, out: &mut String) {
        quote(out, self, '"');
    }
}

impl Cursor<'_> {
    /// The bytes of a string in either kind of quotes.
    pub(super) fn quoted(&mut self) -> Parsed<Vec<u8>> {
        let (text, start, mark) = (self.rest().as_bytes(), self.at(), self.peek());
        if !matches!(mark, b'"' | b'\'') {
            return Err(self.expected("a string in quotes"));
        }
        let (mut bytes, mut at) = (Vec::new(), 1);
        loop {
            let plain = text[at..].iter().position(|&byte| byte == mark || byte == b'\\');
            let plain = plain.ok_or_else(|| Fault::new(start..start + 1, "this string has no end"))?;
            bytes.extend_from_slice(&text[at..at + plain]);
            at += plain + 1;
            if text[at - 1] == mark {
                self.advance(at);
                return Ok(bytes);
            }
            let length = unescape(&text[at..], &mut bytes);
            at += length.ok_or_else(|| Fault::new(start + at - 1..start + at + 1, "this is no valid escape"))?;
        }
    }

    /// The bytes of a string, or of a value in braces with its braces.
    pub(super) fn quoted_or_braced(&mut self) -> Parsed<Vec<u8>> {
        if self.peek() != b'{' {
            return self.quoted();
        }
        let text = self.rest().as_bytes();
        let length = braced_length(text).ok_or_else(|| Fault::new(self.at()..self.at() + 1, "this `{` has no `}`"))?;
        self.advance(length);
        Ok(text[..length].to_vec())
    }

    pub(super) fn utf8(&self, start: usize, bytes: Vec<u8>) -> Parsed<String> {
        String::from_utf8(bytes).map_err(|_| self.fault(start, "this string is not UTF-8"))
    }
}

/// Appends what the escape after a backslash stands for, and gives its length.
fn unescape(text: &[u8], bytes: &mut Vec<u8>) -> Option<usize> {
    let number = |skip: usize, most: usize, radix: u32| {
        let digits = text[skip..].iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
        let (value, count) = digits.fold((0, 0), |(value, count), digit| (value * radix + digit, count + 1));
        (count > 0).then_some((value, skip + count))
    };
    let (value, length) = match *text.first()? {
        b'0'..=b'7' => number(0, 3, 8)?,
        b'x' | b'X' => number(1, 2, 16)?,
        letter @ (b'u' | b'U') => {
            let (value, length) = number(1, if letter == b'u' { 4 } else { 8 }, 16)?;
            bytes.extend_from_slice(char::from_u32(value)?.encode_utf8(&mut [0; 4]).as_bytes());
            return Some(length);
        }
        same @ (b'\\' | b'"' | b'\'' | b'?') => (same.into(), 1),
        letter => (7 + b"abtnvfr".iter().position(|&it| it == letter)? as u32, 1),
    };
    bytes.push(value.try_into().ok()?);
    Some(length)
}

/// The length up to the brace that closes the one with which `text` starts. Braces in strings do not count.
fn braced_length(text: &[u8]) -> Option<usize> {
    let (mut depth, mut in_string) = (0usize, false);
    let mut bytes = text.iter().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => drop(bytes.next()),
            (b'{', false) => depth += 1,
            (b'}', false) if depth == 1 => return Some(at + 1),
            (b'}', false) => depth -= 1,
            _ => {}
        }
    }
    None
}

pub(super) fn quote(out: &mut String, bytes: &[u8], mark: char) {
    out.push(mark);
    for &byte in bytes {
        match char::from(byte) {
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            special if special == mark || special == '\\' => out.extend(['\\', special]),
            plain @ ' '..='~' => out.push(plain),
            _ => put!(out, "\\{byte:03o}"),
        }
    }
    out.push(mark);
}

/// Prints `bytes` as they are if they would be read back so, and else in quotes.
pub(super) fn quote_unless_braced(out: &mut String, bytes: &[u8]) {
    let plain = bytes.starts_with(b"{") && bytes.iter().all(|byte| (b' '..=b'~').contains(byte));
    if plain && braced_length(bytes) == Some(bytes.len()) {
        out.extend(bytes.iter().copied().map(char::from));
    } else {
        quote(out, bytes, '"');
    }
}
