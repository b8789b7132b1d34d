//! Numbers, words and lists of them.

use smallvec::{Array, SmallVec};

use super::fault::{Fault, Parsed};
use super::{Cursor, Text, list, put};
use crate::op::Keyword;
use crate::op::declaration::{Braced, FloatBits};

impl Cursor<'_> {
    /// A decimal integer of up to 64 bits, with any sign.
    pub(super) fn integer(&mut self) -> Parsed<i128> {
        let (start, negative) = (self.at(), self.peek() == b'-');
        let digits = &self.rest().as_bytes()[usize::from(negative)..];
        let count = digits.iter().take_while(|byte| byte.is_ascii_digit()).count();
        if count == 0 {
            return Err(self.expected("an integer"));
        }
        let magnitude =
            digits[..count].iter().try_fold(0u64, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()));
        self.advance(usize::from(negative) + count);
        let magnitude = i128::from(magnitude.ok_or_else(|| self.fault(start, "this number does not fit 64 bits"))?);
        Ok(if negative { -magnitude } else { magnitude })
    }

    #[inline]
    fn integer_within(&mut self, least: i128, greatest: i128) -> Parsed<i128> {
        let start = self.at();
        match self.integer()? {
            value if (least..=greatest).contains(&value) => Ok(value),
            value if least == 0 && value < 0 => Err(self.fault(start, "this number cannot be negative")),
            _ => Err(self.fault(start, format!("this number must lie between {least} and {greatest}"))),
        }
    }
}

/// Each type is bounded by the field that a proto has for it.
macro_rules! integers {
    ($($type:ty: $wire:ty),*) => {$(
        impl Text for $type {
            fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
                cursor.integer_within(Self::MIN as i128, <$wire>::MAX as i128).map(|value| value as Self)
            }

            fn print(&self, out: &mut String) {
                put!(out, "{self}");
            }
        }
    )*};
}
integers!(usize: isize, u32: i32, i64: i64, i32: i32);

impl Text for f64 {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let text = cursor.peek_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'+' | b'-'));
        let value = text.parse().map_err(|_| cursor.expected("a number"))?;
        cursor.advance(text.len());
        // XLA reads `-0` as an integer, which has no sign.
        Ok(if text == "-0" { 0.0 } else { value })
    }

    fn print(&self, out: &mut String) {
        match self.abs() {
            _ if self.is_nan() => out.push_str(if self.is_sign_negative() { "-nan" } else { "nan" }),
            0.0 if self.is_sign_negative() => out.push_str("-0.0"),
            0.0 | 1e-5..1e15 => put!(out, "{self}"),
            _ => put!(out, "{self:e}"),
        }
    }
}

impl Text<FloatBits> for u32 {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        cursor.value().map(|value: f64| (value as f32).to_bits())
    }

    fn print(&self, out: &mut String) {
        super::literal::print_float(out, crate::ElementType::F32, (*self).into());
    }
}

impl Text for bool {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let value = cursor.eat_word("true");
        if value || cursor.eat_word("false") { Ok(value) } else { Err(cursor.expected("`true` or `false`")) }
    }

    fn print(&self, out: &mut String) {
        put!(out, "{self}");
    }
}

impl<K: Keyword> Text for K {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let start = cursor.at();
        let word = cursor.word("a keyword")?;
        let known = K::VALUES.iter().copied().find(|it| it.word().eq_ignore_ascii_case(word));
        known.ok_or_else(|| Fault::unknown(cursor.since(start), "value", word, K::VALUES.iter().map(|it| it.word())))
    }

    fn print(&self, out: &mut String) {
        out.push_str(self.word());
    }
}

/// An attribute that is `None` is left out.
impl<S, T: Text<S>> Text<S> for Option<T> {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        T::parse(cursor).map(Some)
    }

    fn print(&self, out: &mut String) {
        self.iter().for_each(|value| value.print(out));
    }
}

impl Text<Braced> for usize {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        cursor.expect(b'{')?;
        let value = cursor.value()?;
        cursor.expect(b'}').map(|()| value)
    }

    fn print(&self, out: &mut String) {
        put!(out, "{{{self}}}");
    }
}

/// A source and a target.
impl Text for (usize, usize) {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let start = cursor.at();
        match cursor.value::<crate::Dims>()?[..] {
            [source, target] => Ok((source, target)),
            _ => Err(cursor.fault(start, "a pair has one source and one target")),
        }
    }

    fn print(&self, out: &mut String) {
        put!(out, "{{{},{}}}", self.0, self.1);
    }
}

impl<T: Text> Text for Vec<T> {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        cursor.list::<T, _>(b'{', b'}')
    }

    fn print(&self, out: &mut String) {
        list(out, '{', self, '}');
    }
}

impl<A: Array<Item = usize>> Text for SmallVec<A> {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        cursor.list::<usize, _>(b'{', b'}')
    }

    fn print(&self, out: &mut String) {
        list(out, '{', self, '}');
    }
}
