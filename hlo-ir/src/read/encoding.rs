//! From bytes to characters, where the bytes are text.

use std::borrow::Cow;

/// The bytes that decide between text and binary. A proto has a key within its first few.
const SAMPLE_BYTES: usize = 1 << 16;

/// The text that `bytes` encode, with `\n` at the ends of lines; `None` if they are binary.
///
/// A byte that is not UTF-8 is replaced, since it is harmless in a comment or a log and an error in the code.
pub(super) fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [1..=0x7f, 0, 1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=0x7f, 0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes),
        _ if is_binary(bytes) => return None,
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            std::str::from_utf8(rest).map_or_else(|_| String::from_utf8_lossy(rest), Cow::Borrowed)
        }
    };
    if is_binary(text.as_bytes()) {
        return None;
    }
    Some(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text })
}

/// Text has no control characters but white space, and the escapes that colour a log.
fn is_binary(bytes: &[u8]) -> bool {
    bytes.iter().take(SAMPLE_BYTES).any(|byte| matches!(byte, 0..=8 | 0x0e..=0x1a | 0x1c..=0x1f))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Cow<'static, str> {
    let units = bytes.chunks_exact(2).map(|pair| unit([pair[0], pair[1]]));
    char::decode_utf16(units).map(|it| it.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}
