//! Settings that are written as Erlang terms: `advanced.config`, `enabled_plugins`, and arguments for Erlang's VM.

use super::source::Source;
use crate::Failure;

const DEEPEST: usize = 32;
/// Keys that `rabbitmq.conf` spells differently.
const RENAMED: [(&str, &str); 6] = [
    ("tcp_listeners", "listeners.tcp"),
    ("ssl_listeners", "listeners.ssl"),
    ("management.tcp_config", "management.tcp"),
    ("management.ssl_config", "management.ssl"),
    ("prometheus.tcp_config", "prometheus.tcp"),
    ("prometheus.ssl_config", "prometheus.ssl"),
];

enum Term {
    /// An atom or a number.
    Word(String),
    /// A string or a binary.
    Text(String),
    Tuple(Vec<Term>),
    /// Also a map, as its pairs.
    List(Vec<Term>),
}

impl Term {
    fn scalar(&self) -> Option<&str> {
        match self {
            Self::Word(text) | Self::Text(text) => Some(text),
            _ => None,
        }
    }

    fn property(&self) -> Option<(&str, &Self)> {
        match self {
            Self::Tuple(items) if let [Self::Word(name), value] = &items[..] => Some((name, value)),
            _ => None,
        }
    }
}

/// What has not been parsed yet.
struct Parser<'a>(&'a str);

impl Parser<'_> {
    fn skip_blanks(&mut self) {
        self.0 = self.0.trim_start();
        while self.0.starts_with('%') {
            self.0 = self.0.split_once(['\n', '\r']).map_or("", |(_, rest)| rest.trim_start());
        }
    }

    fn eat(&mut self, token: &str) -> bool {
        self.skip_blanks();
        self.0.strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn term(&mut self, depth: usize) -> Option<Term> {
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
            self.quoted('"').map(Term::Text)
        } else if self.eat("'") {
            self.quoted('\'').map(Term::Word)
        } else {
            let rest = self.0.trim_start_matches(|next: char| next.is_alphanumeric() || "_@.-+".contains(next));
            let word = std::mem::replace(&mut self.0, rest).strip_suffix(rest)?;
            (!word.is_empty()).then(|| Term::Word(word.into()))
        }
    }

    fn items(&mut self, end: &str, depth: usize) -> Option<Vec<Term>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            (items.is_empty() || self.eat(",")).then_some(())?;
            let item = self.term(depth)?;
            items.push(if self.eat("=>") { Term::Tuple(vec![item, self.term(depth)?]) } else { item });
        }
        Some(items)
    }

    fn quoted(&mut self, quote: char) -> Option<String> {
        let (mut text, mut rest) = (String::new(), self.0.chars());
        loop {
            match rest.next()? {
                '\\' => text.push(rest.next().filter(|escaped| !escaped.is_alphanumeric())?),
                end if end == quote => break,
                other => text.push(other),
            }
        }
        self.0 = rest.as_str();
        Some(text)
    }
}

/// A file that holds one list and a full stop, or nothing.
fn parse_list(text: &str, origin: &str) -> Result<Vec<Term>, Failure> {
    let mut parser = Parser(text);
    let items = if parser.eat("[") { parser.items("]", DEEPEST).filter(|_| parser.eat(".")) } else { Some(Vec::new()) };
    parser.skip_blanks();
    items.filter(|_| parser.0.is_empty()).ok_or_else(|| {
        let line = text[..text.len() - parser.0.len()].matches('\n').count() + 1;
        format!("{origin}, line {line}: expected a list of plain Erlang terms, and then a full stop").into()
    })
}

pub(super) fn read_names(text: &str, origin: &str) -> Result<Vec<String>, Failure> {
    Ok(parse_list(text, origin)?.iter().filter_map(Term::scalar).map(Into::into).collect())
}

pub(super) fn read_config(text: &str, origin: &str, source: &mut Source) -> Result<(), Failure> {
    let malformed = || format!("{origin}: expected entries such as {{rabbit, [{{key, value}}]}}");
    for section in parse_list(text, origin)? {
        let Some((application, Term::List(properties))) = section.property() else { return Err(malformed().into()) };
        for property in properties {
            let (name, value) = property.property().ok_or_else(malformed)?;
            set(application, name, value, origin, source);
        }
    }
    Ok(())
}

/// `-application key value` is a setting. What else the VM takes is passed over.
pub(super) fn read_arguments(text: &str, origin: &str, source: &mut Source) -> Result<(), Failure> {
    let mut parser = Parser(text);
    while let Some(word) = parser.0.split_whitespace().next() {
        parser.eat(word).then_some(()).ok_or_else(|| format!("{origin} cannot be read"))?;
        let Some(application) = word.strip_prefix('-').filter(|name| name.starts_with("rabbit")) else {
            if word == "-config" {
                return Err(
                    format!("{origin}: name the file in RABBITMQ_ADVANCED_CONFIG_FILE, not with -config").into()
                );
            }
            continue;
        };
        while !parser.0.trim().is_empty() && !parser.0.trim_start().starts_with(['-', '+']) {
            let Some((Term::Word(name), value)) = parser.term(DEEPEST).zip(parser.term(DEEPEST)) else {
                return Err(format!("{origin}: expected a key and a plain Erlang term after {word}").into());
            };
            set(application, &name, &value, origin, source);
        }
    }
    Ok(())
}

/// Replaces what `source` has for this setting.
fn set(application: &str, name: &str, value: &Term, origin: &str, source: &mut Source) {
    let key = match application {
        "rabbit" => name.into(),
        "rabbitmq_management" => format!("management.{name}"),
        "rabbitmq_prometheus" => format!("prometheus.{name}"),
        _ => format!("{application}.{name}"),
    };
    let key = RENAMED.iter().find(|(own, _)| *own == key).map_or(&*key, |(_, spelling)| spelling);
    source.take_all(key);
    let mut add = |key: String, value: &str| source.set(key, value.into(), origin.into());
    match (key, value) {
        ("loopback_users" | "default_user_tags", Term::List(names)) => {
            add(key.into(), "none");
            names.iter().filter_map(Term::scalar).for_each(|name| add(format!("{key}.{name}"), "true"));
        }
        ("default_permissions", Term::List(patterns)) => {
            let rights = ["configure", "write", "read"].iter().zip(patterns);
            rights.for_each(|(right, pattern)| flatten(format!("{key}.{right}"), pattern, &mut add));
        }
        ("vm_memory_high_watermark", Term::Word(fraction)) => add(format!("{key}.relative"), fraction),
        ("disk_free_limit", _) => match value.property() {
            Some(("mem_relative", fraction)) => flatten(format!("{key}.relative"), fraction, &mut add),
            other => flatten(format!("{key}.absolute"), other.map_or(value, |(_, size)| size), &mut add),
        },
        ("auth_backends", Term::List(backends)) => {
            // A pair is two backends here, not a key and its value.
            let names = backends.iter().flat_map(|backend| match backend {
                Term::Tuple(pair) => &pair[..],
                one => std::slice::from_ref(one),
            });
            names.zip(1..).for_each(|(name, number)| flatten(format!("{key}.{number}"), name, &mut add));
        }
        _ => flatten(key.into(), value, &mut add),
    }
}

fn flatten(key: String, term: &Term, add: &mut dyn FnMut(String, &str)) {
    match term {
        Term::Word(value) | Term::Text(value) => add(key, value),
        _ if let Some((name, value)) = term.property() => flatten(format!("{key}.{name}"), value, add),
        Term::Tuple(pair) if let [Term::Text(ip), Term::Word(port)] = &pair[..] => add(key, &format!("{ip}:{port}")),
        Term::List(items) if items.is_empty() => add(key, "none"),
        Term::Tuple(_) => add(key, "a tuple"),
        Term::List(items) => {
            for (item, number) in items.iter().zip(1..) {
                flatten(if item.property().is_some() { key.clone() } else { format!("{key}.{number}") }, item, add);
            }
        }
    }
}
