//! From the PCRE of Erlang 27 to PCRE2, which is stricter in places and looser in others.
//!
//! - Erlang counts the letters of Latin-1 as letters, and so some of the bytes of a name in UTF-8.
//! - It takes a hyphen after a class, as in `[\w-.]`, and an unknown escape, as they stand.
//! - It takes `{,2}` and `{1, 2}` as text, where PCRE2 sees a repetition.

use pcre2::bytes::Regex;

const LATIN_1_LETTERS: &str = r"\xaa\xb5\xba\xc0-\xd6\xd8-\xf6\xf8-\xff";
const NOT_WORD: &str = r"\x00-\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\xa9\xab-\xb4\xb6-\xb9\xbb-\xbf\xd7\xf7";
/// What each named class has in Erlang beyond ASCII.
const NAMED_CLASSES: [(&str, &str); 10] = [
    ("ascii", r"\x80-\xff"),
    ("alpha", LATIN_1_LETTERS),
    ("alnum", LATIN_1_LETTERS),
    ("word", LATIN_1_LETTERS),
    ("upper", r"\xc0-\xd6\xd8-\xde"),
    ("lower", r"\xaa\xb5\xba\xdf-\xf6\xf8-\xff"),
    ("punct", r"\xa0-\xa9\xab-\xb4\xb6-\xb9\xbb-\xbf\xd7\xf7"),
    ("print", r"\xa0-\xff"),
    ("graph", r"\xa0-\xff"),
    ("cntrl", r"\x80-\x9f"),
];
const NO_CHARACTER: &str = r"\P{Any}";
const MEANINGLESS_ESCAPES: &str = "FIJMOTYijmqy";

pub(super) fn for_pcre2(source: &str) -> String {
    // With this, the classes are Unicode's in both.
    let has_latin_1_classes = !source.contains("(*UCP)");
    let is_bytewise = !source.contains("(*UTF");
    let mut translation = Translation {
        is_bytewise,
        is_caseless: false,
        rest: source,
        out: String::new(),
        is_in_class: false,
        has_latin_1_classes,
    };
    while !translation.rest.is_empty() {
        translation.step();
    }
    translation.out
}

struct Translation<'a> {
    rest: &'a str,
    out: String,
    is_in_class: bool,
    has_latin_1_classes: bool,
    is_bytewise: bool,
    /// From the first `(?i` on.
    is_caseless: bool,
}

impl Translation<'_> {
    fn step(&mut self) {
        let mut characters = self.rest.chars();
        match (characters.next(), characters.next()) {
            (Some('\\'), Some('Q')) => self.copy_through(r"\E"),
            (Some('\\'), Some(escaped)) => self.escape(escaped),
            (Some('['), Some(':')) if self.is_in_class && self.rest["[:".len()..].contains(":]") => self.named_class(),
            (Some('['), _) if !self.is_in_class => {
                self.is_in_class = true;
                // A bracket that comes first is a member, and does not end the class.
                let opening = ["[^]", "[]", "["].into_iter().find(|opening| self.rest.starts_with(opening));
                self.copy(opening.map_or(1, str::len));
            }
            (Some(']'), _) => {
                self.is_in_class = false;
                self.copy(1);
            }
            (Some('('), _) if !self.is_in_class && self.rest.starts_with("(?#") => self.copy_through(")"),
            (Some('{'), _) if !self.is_in_class && self.is_loose_repetition() => self.replace(1, r"\{"),
            (Some('('), _) if !self.is_in_class && self.rest.starts_with("(?i") => {
                self.is_caseless = true;
                self.copy(1);
            }
            (Some(other), _) if !other.is_ascii() && self.is_caseless && self.is_bytewise => self.either_case(other),
            (other, _) => self.copy(other.map_or(0, char::len_utf8)),
        }
    }

    fn replace(&mut self, len: usize, replacement: &str) {
        self.out.push_str(replacement);
        self.rest = &self.rest[len..];
    }

    fn copy(&mut self, len: usize) {
        self.replace(len, &self.rest[..len]);
    }

    fn copy_through(&mut self, end: &str) {
        self.copy(self.rest.find(end).map_or(self.rest.len(), |start| start + end.len()));
    }

    fn escape(&mut self, escaped: char) {
        let word = format!(r"[\w{LATIN_1_LETTERS}]");
        match (escaped, self.is_in_class) {
            _ if MEANINGLESS_ESCAPES.contains(escaped) => self.replace(1, ""),
            ('w' | 'W' | 'b' | 'B', _) if !self.has_latin_1_classes => self.copy(2),
            ('w', false) => self.replace(2, &word),
            ('w', true) => self.replace(2, &format!(r"\w{LATIN_1_LETTERS}")),
            ('W', false) => self.replace(2, &format!(r"[^\w{LATIN_1_LETTERS}]")),
            ('W', true) => self.replace(2, NOT_WORD),
            ('b', false) => self.replace(2, &format!("(?(?<={word})(?!{word})|(?={word}))")),
            ('B', false) => self.replace(2, &format!("(?(?<={word})(?={word})|(?!{word}))")),
            _ => self.copy(1 + escaped.len_utf8()),
        }
        if "dDsSwWhHvV".contains(escaped) {
            self.keep_hyphen_literal();
        }
    }

    /// The first byte of a character is a letter in Latin-1, and so has another case.
    fn either_case(&mut self, character: char) {
        let mut bytes = String::new();
        for byte in character.to_string().bytes() {
            bytes += &match (byte >= 0xc0 && byte != 0xd7 && byte != 0xdf, self.is_in_class) {
                (true, true) => format!(r"\x{:02x}\x{byte:02x}", byte ^ 0x20),
                (true, false) => format!(r"[\x{:02x}\x{byte:02x}]", byte ^ 0x20),
                (false, _) => format!(r"\x{byte:02x}"),
            };
        }
        self.replace(character.len_utf8(), &bytes);
    }

    fn named_class(&mut self) {
        let name = self.rest["[:".len()..].split(":]").next().unwrap_or_default();
        let class = match name.trim_start_matches('^') {
            "upper" | "lower" if self.is_caseless => "alpha",
            other => other,
        };
        let known = NAMED_CLASSES.iter().find(|(known, _)| *known == class);
        match known.filter(|_| self.has_latin_1_classes) {
            // A complement cannot be narrowed from inside a class, so it is written out.
            Some((known, beyond_ascii)) if name.starts_with('^') => {
                let class = Regex::new(&format!("[[:{known}:]{beyond_ascii}]")).expect("valid");
                let others = (0..=u8::MAX).filter(|byte| !class.is_match(&[*byte]).unwrap_or(false));
                let others: String = others.map(|byte| format!(r"\x{byte:02x}")).collect();
                // An empty class would swallow the bracket that ends it.
                self.replace(name.len() + "[::]".len(), if others.is_empty() { NO_CHARACTER } else { &others });
            }
            Some((_, beyond_ascii)) => {
                self.copy_through(":]");
                self.out.push_str(beyond_ascii);
            }
            None => self.copy_through(":]"),
        }
        self.keep_hyphen_literal();
    }

    fn keep_hyphen_literal(&mut self) {
        if self.is_in_class && self.rest.starts_with('-') {
            self.replace(1, r"\-");
        }
    }

    fn is_loose_repetition(&self) -> bool {
        let after_counts =
            self.rest[1..].trim_start_matches(|next: char| next.is_ascii_digit() || ", \t".contains(next));
        let counts = &self.rest[1..self.rest.len() - after_counts.len()];
        after_counts.starts_with('}') && (counts.starts_with(',') || counts.contains([' ', '\t']))
    }
}
