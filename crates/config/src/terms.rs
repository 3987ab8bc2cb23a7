//! The syntax of plain Erlang terms.

use crate::{Failure, text_file};

/// How deep terms may nest.
const MAX_DEPTH: usize = 32;

pub(crate) enum Term {
    /// An atom or a number.
    Word(String),
    /// A string or a binary.
    Text(String),
    Tuple(Vec<Term>),
    /// Also a map, as its pairs.
    List(Vec<Term>),
}

impl Term {
    /// The text of a word or a string.
    pub(crate) fn scalar(&self) -> Option<&str> {
        match self {
            Self::Word(text) | Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The name and the value of a pair such as `{name, value}`.
    pub(crate) fn property(&self) -> Option<(&str, &Self)> {
        match self {
            Self::Tuple(items) if let [name, value] = &items[..] => Some((name.scalar()?, value)),
            _ => None,
        }
    }
}

pub(crate) struct Parser<'a> {
    /// What has not been parsed yet.
    pub(crate) rest: &'a str,
}

impl Parser<'_> {
    fn skip_blanks(&mut self) {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with('%') {
            self.rest = self.rest.split_once(['\n', '\r']).map_or("", |(_, rest)| rest.trim_start());
        }
    }

    /// Passes over `token` if it comes next, and returns whether it did.
    pub(crate) fn eat(&mut self, token: &str) -> bool {
        self.skip_blanks();
        let Some(rest) = self.rest.strip_prefix(token) else { return false };
        self.rest = rest;
        true
    }

    pub(crate) fn term(&mut self) -> Option<Term> {
        self.term_within(MAX_DEPTH)
    }

    fn term_within(&mut self, depth: usize) -> Option<Term> {
        let depth = depth.checked_sub(1)?;
        if self.eat("[") {
            self.items("]", depth).map(Term::List)
        } else if self.eat("#{") {
            self.items("}", depth).map(Term::List)
        } else if self.eat("{") {
            self.items("}", depth).map(Term::Tuple)
        } else if self.eat("<<") {
            let text = if self.eat("\"") { self.quoted('"')? } else { String::new() };
            self.eat("/utf8");
            self.eat(">>").then_some(Term::Text(text))
        } else if self.eat("\"") {
            // Strings that follow each other are one.
            let mut text = self.quoted('"')?;
            while self.eat("\"") {
                text += &self.quoted('"')?;
            }
            Some(Term::Text(text))
        } else if self.eat("'") {
            self.quoted('\'').map(Term::Word)
        } else {
            let rest = self.rest.trim_start_matches(|next: char| next.is_alphanumeric() || "_@.-+#".contains(next));
            let word = std::mem::replace(&mut self.rest, rest).strip_suffix(rest)?;
            (!word.is_empty()).then(|| Term::Word(plain_number(word).unwrap_or_else(|| word.into())))
        }
    }

    fn items(&mut self, end: &str, depth: usize) -> Option<Vec<Term>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            if !items.is_empty() && !self.eat(",") {
                return None;
            }
            let item = self.term_within(depth)?;
            items.push(if self.eat("=>") { Term::Tuple(vec![item, self.term_within(depth)?]) } else { item });
        }
        Some(items)
    }

    fn quoted(&mut self, quote: char) -> Option<String> {
        let mut text = String::new();
        let mut rest = self.rest.chars();
        loop {
            match rest.next()? {
                '\\' => text.push(match rest.next()? {
                    'n' => '\n',
                    'r' => '\r',
                    's' => ' ',
                    't' => '\t',
                    // These escapes stand for control characters and numeric codes, which no setting needs.
                    'b' | 'd' | 'e' | 'f' | 'v' | 'x' | '^' | '0'..='7' => return None,
                    itself => itself,
                }),
                end if end == quote => break,
                other => text.push(other),
            }
        }
        self.rest = rest.as_str();
        Some(text)
    }
}

/// An integer such as `1_000` or `16#ff`, in plain digits.
fn plain_number(word: &str) -> Option<String> {
    let (radix, digits) = word.split_once('#').unwrap_or(("10", word));
    let radix = radix.parse().ok().filter(|radix| (2..=36).contains(radix))?;
    u64::from_str_radix(&digits.replace('_', ""), radix).ok().map(|number| number.to_string())
}

/// A file that holds one list and a full stop, or nothing.
pub(crate) fn parse_list(text: &str, origin: &str) -> Result<Vec<Term>, Failure> {
    let mut parser = Parser { rest: text };
    let items =
        if parser.eat("[") { parser.items("]", MAX_DEPTH).filter(|_| parser.eat(".")) } else { Some(Vec::new()) };
    parser.skip_blanks();
    items.filter(|_| parser.rest.is_empty()).ok_or_else(|| {
        let line = text_file::line_after(&text[..text.len() - parser.rest.len()]);
        format!("{origin}, line {line}: expected a list of plain Erlang terms, and then a full stop").into()
    })
}
