//! From source text to tokens.

use std::ops::Range;

use super::FilterError;

/// Longer ones come before those that they start with.
const SYMBOLS: [&str; 24] = [
    "&&", "||", "==", "!=", "<=", ">=", "<", ">", "!", "+", "-", "*", "/", "%", "?", ":", ".", ",", "(", ")", "[", "]",
    "{", "}",
];

/// The text of a word or symbol is found from its span.
#[derive(Debug, PartialEq)]
pub(super) enum Token {
    Word,
    Symbol,
    /// Without its sign, so that the parser can accept the least `int`.
    Int(u64),
    Uint(u64),
    Double(f64),
    String(Box<[u8]>),
    Bytes(Box<[u8]>),
    End,
}

pub(super) struct Lexer<'a> {
    source: &'a str,
    offset: usize,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(source: &'a str) -> Self {
        Self { source, offset: 0 }
    }

    pub(super) fn next_token(&mut self) -> Result<(Token, Range<usize>), FilterError> {
        self.take_while(|c| c.is_ascii_whitespace());
        while self.eat("//") {
            self.take_while(|c| c != '\n');
            self.take_while(|c| c.is_ascii_whitespace());
        }
        let start = self.offset;
        let token = match self.rest().as_bytes() {
            [] => Token::End,
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => self.number()?,
            [b'"' | b'\'', ..] => self.quoted(start, "")?,
            [b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => {
                let word = self.take_while(|c| c.is_ascii_alphanumeric() || c == '_').to_ascii_lowercase();
                let is_prefix = matches!(&*word, "r" | "b" | "br") && self.rest().starts_with(['"', '\'']);
                if is_prefix { self.quoted(start, &word)? } else { Token::Word }
            }
            _ if SYMBOLS.iter().any(|symbol| self.eat(symbol)) => Token::Symbol,
            [single @ (b'=' | b'&' | b'|'), ..] => {
                return Err(self.error(start, format!("`{0}` is not an operator; write `{0}{0}`", *single as char)));
            }
            _ => {
                let character = self.next_char().unwrap_or_default();
                return Err(self.error(start, format!("unexpected character {character:?}")));
            }
        };
        Ok((token, start..self.offset))
    }

    fn rest(&self) -> &'a str {
        &self.source[self.offset..]
    }

    fn error(&self, offset: usize, reason: impl Into<String>) -> FilterError {
        FilterError::at(self.source, offset, reason)
    }

    fn eat(&mut self, text: &str) -> bool {
        let is_next = self.rest().starts_with(text);
        if is_next {
            self.offset += text.len();
        }
        is_next
    }

    fn next_char(&mut self) -> Option<char> {
        self.rest().chars().next().inspect(|character| self.offset += character.len_utf8())
    }

    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let len = rest.find(|c| !belongs(c)).unwrap_or(rest.len());
        self.offset += len;
        &rest[..len]
    }

    fn number(&mut self) -> Result<Token, FilterError> {
        let start = self.offset;
        let radix = if self.eat("0x") || self.eat("0X") { 16 } else { 10 };
        let digits = self.take_while(|c| c.is_digit(radix));
        let integer_end = self.offset;
        if radix == 10 && matches!(self.rest().as_bytes(), [b'.', b'0'..=b'9', ..]) {
            self.offset += 1;
            self.take_while(|c| c.is_ascii_digit());
        }
        if self.eat("e") || self.eat("E") {
            _ = self.eat("+") || self.eat("-");
            self.take_while(|c| c.is_ascii_digit());
        }
        let token = if self.offset > integer_end {
            self.source[start..self.offset].parse().ok().filter(|number: &f64| number.is_finite()).map(Token::Double)
        } else {
            let kind = if self.eat("u") || self.eat("U") { Token::Uint } else { Token::Int };
            u64::from_str_radix(digits, radix).ok().map(kind)
        };
        token.ok_or_else(|| self.error(start, "the number is malformed or too large"))
    }

    fn quoted(&mut self, start: usize, prefix: &str) -> Result<Token, FilterError> {
        let is_raw = prefix.contains('r');
        let is_bytes = prefix.contains('b');
        let quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|quote| self.eat(quote)).unwrap_or_default();
        let mut contents = Vec::new();
        while !self.eat(quote) {
            let offset = self.offset;
            match self.next_char().filter(|c| quote.len() == 3 || !matches!(c, '\n' | '\r')) {
                None => return Err(self.error(start, "the string is not closed")),
                Some('\\') if !is_raw => self.escape(is_bytes, &mut contents).ok_or_else(|| {
                    self.error(offset, r#"invalid escape; for a backslash write `\\`, or use a raw string: r"\d""#)
                })?,
                Some(character) => contents.extend(character.encode_utf8(&mut [0; 4]).bytes()),
            }
        }
        Ok(if is_bytes { Token::Bytes(contents.into()) } else { Token::String(contents.into()) })
    }

    /// Reads what follows a backslash. A number is an octet in bytes, and a code point in a string.
    fn escape(&mut self, is_bytes: bool, contents: &mut Vec<u8>) -> Option<()> {
        let code = match self.next_char()? {
            itself @ ('\\' | '?' | '"' | '\'' | '`') => itself.into(),
            'x' | 'X' => self.digits(2, 16)?,
            'u' if !is_bytes => self.digits(4, 16)?,
            'U' if !is_bytes => self.digits(8, 16)?,
            first @ '0'..='3' => first.to_digit(8)? * 64 + self.digits(2, 8)?,
            // These name the control characters from 7 to 13.
            letter => 7 + "abtnvfr".find(letter)? as u32,
        };
        if is_bytes {
            contents.push(code as u8);
        } else {
            contents.extend(char::from_u32(code)?.encode_utf8(&mut [0; 4]).bytes());
        }
        Some(())
    }

    fn digits(&mut self, count: usize, radix: u32) -> Option<u32> {
        (0..count).try_fold(0, |code, _| Some(code * radix + self.next_char()?.to_digit(radix)?))
    }
}
