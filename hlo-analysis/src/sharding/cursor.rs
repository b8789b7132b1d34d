//! The tokens of Shardy's attributes.

use super::ShardingError;

pub(super) type Parsed<T> = Result<T, ShardingError>;

/// A place in an attribute's text. Spaces between tokens do not count.
pub(super) struct Cursor<'a> {
    text: &'a str,
    rest: &'a str,
}

impl<'a> Cursor<'a> {
    /// What `read` makes of all of `text`.
    pub fn parse<T>(text: &'a str, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let mut cursor = Self { text, rest: text.trim_start() };
        let value = read(&mut cursor)?;
        if cursor.rest.is_empty() { Ok(value) } else { Err(cursor.error("the end")) }
    }

    pub fn error(&self, expected: impl Into<String>) -> ShardingError {
        let offset = self.text.len() - self.rest.len();
        ShardingError::Syntax { text: self.text.into(), offset, expected: expected.into() }
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest.trim_start();
        taken
    }

    pub fn sees(&self, token: &str) -> bool {
        self.rest.starts_with(token)
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.sees(token) && !self.take(token.len()).is_empty()
    }

    pub fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { Err(self.error(format!("`{token}`"))) }
    }

    /// The longest run of characters that `belongs` accepts, which may be empty.
    pub fn run(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest.find(|it| !belongs(it)).unwrap_or(self.rest.len()))
    }

    pub fn number(&mut self) -> Parsed<usize> {
        let start = self.rest;
        self.run(|it| it.is_ascii_digit()).parse().map_err(|_| {
            self.rest = start;
            self.error("a number")
        })
    }

    pub fn quoted(&mut self) -> Parsed<&'a str> {
        match self.rest.strip_prefix('"').and_then(|rest| rest.find('"')) {
            Some(length) => Ok(&self.take(length + 2)[1..=length]),
            None => Err(self.error("a name in quotes")),
        }
    }

    /// A name, bare or in quotes.
    pub fn name(&mut self) -> Parsed<&'a str> {
        if self.sees("\"") {
            return self.quoted();
        }
        let name = self.run(|it| it.is_alphanumeric() || "_.$-".contains(it));
        if name.is_empty() { Err(self.error("a name")) } else { Ok(name) }
    }

    /// Items between `open` and `close`, with commas between them.
    pub fn list<T>(&mut self, open: &str, close: &str, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.expect(open)?;
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.error(format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }
}
