//! `rabbitmq-env.conf`. RabbitMQ runs it as a shell script. It is only read here, because the commands read it too,
//! and root should not run a file that the broker's user may be able to write.

use std::collections::BTreeMap;
use std::path::Path;

use crate::{Failure, host_name, text_file};

/// These are passed over, because Leveret raises its own limit on open files and makes its data private.
const NEEDLESS_COMMANDS: [&str; 2] = ["ulimit", "umask"];

/// Each `A=$A$A` doubles a value, so without a bound a short file could use up the memory.
const MAX_VALUE_BYTES: usize = 1 << 20;

/// The first part of a script that only a shell could run.
#[derive(Debug)]
pub struct Unsupported {
    /// The line on which its statement begins, from 1.
    pub line: usize,
    /// What is wrong with it.
    pub cause: &'static str,
}

pub(crate) fn read(path: &Path) -> Result<BTreeMap<String, String>, Failure> {
    let text = text_file::with_plain_line_ends(&text_file::read(path)?);
    parse(&text).map_err(|Unsupported { line, cause }| {
        format!("{}, line {line}: {cause}; Leveret does not run this file as a script", path.display()).into()
    })
}

/// The variables that a shell would have set after running `text`.
pub fn parse(text: &str) -> Result<BTreeMap<String, String>, Unsupported> {
    let mut script = Script { rest: text, variables: BTreeMap::new() };
    loop {
        script.rest = script.rest.trim_start_matches(|next: char| next.is_whitespace() || next == ';');
        if script.rest.is_empty() {
            return Ok(script.variables);
        }
        let before = &text[..text.len() - script.rest.len()];
        script.statement().map_err(|cause| Unsupported { line: text_file::line_after(before), cause })?;
    }
}

struct Script<'a> {
    rest: &'a str,
    variables: BTreeMap<String, String>,
}

impl<'a> Script<'a> {
    fn eat(&mut self, token: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(token) else { return false };
        self.rest = rest;
        true
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn name(&mut self) -> &'a str {
        let end = self.rest.find(|next: char| !next.is_ascii_alphanumeric() && next != '_');
        let (name, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest;
        name
    }

    fn until(&mut self, end: char) -> Result<&'a str, &'static str> {
        let (text, rest) = self.rest.split_once(end).ok_or("a quote or a bracket is not closed")?;
        self.rest = rest;
        Ok(text)
    }

    fn statement(&mut self) -> Result<(), &'static str> {
        let is_exported = self.eat("export ");
        let name = self.name();
        if !name.is_empty() && self.eat("=") {
            let value = self.word()?;
            self.variables.insert(name.into(), value);
        } else if NEEDLESS_COMMANDS.contains(&name) || name.is_empty() && self.eat("#") {
            self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest);
        } else if !is_exported || name.is_empty() {
            return Err("expected NAME=value");
        }
        Ok(())
    }

    fn word(&mut self) -> Result<String, &'static str> {
        let mut word = String::new();
        let mut is_quoted = false;
        while let Some(next) = self.next() {
            match next {
                '"' => is_quoted = !is_quoted,
                '\'' if !is_quoted => word.push_str(self.until('\'')?),
                '\\' if self.eat("\n") => {}
                '\\' if !is_quoted || self.rest.starts_with(['"', '\\', '$', '`']) => word.extend(self.next()),
                '`' => word.push_str(&command(self.until('`')?)?),
                '$' => word.push_str(&self.substitution()?),
                _ if !is_quoted && (next.is_whitespace() || next == ';') => break,
                _ => word.push(next),
            }
            if word.len() > MAX_VALUE_BYTES {
                return Err("a value is longer than 1 MiB");
            }
        }
        if is_quoted { Err("a quote is not closed") } else { Ok(word) }
    }

    fn substitution(&mut self) -> Result<String, &'static str> {
        if self.eat("(") {
            return command(self.until(')')?);
        }
        let is_in_braces = self.eat("{");
        let name = self.name();
        let value = self.variables.get(name).cloned().or_else(|| std::env::var(name).ok());
        let value = value.or_else(|| (name == "HOSTNAME").then(host_name)).filter(|value| !value.is_empty());
        let fallback = match is_in_braces.then(|| self.until('}')).transpose()? {
            None if name.is_empty() => "$",
            None | Some("") => "",
            Some(rest) => {
                rest.strip_prefix(":-").filter(|text| !text.contains('$')).ok_or("this ${...} is too much")?
            }
        };
        Ok(value.unwrap_or_else(|| fallback.into()))
    }
}

fn command(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "hostname" | "hostname -f" => Ok(host_name()),
        "hostname -s" => Ok(host_name().split('.').next().unwrap_or_default().into()),
        _ => Err("the only command that a value may use is hostname"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_what_a_shell_would_make_of_them() {
        let text = "#!/bin/sh\nulimit -n 4096\nA=/srv # here\nexport B=\"$A/x y\"'$A#'\\ z; C=${B}1\nexport C\n\
                    D=${LEVERET_UNSET:-d}\nE=\"-rabbit a \\\"b\\\" \\\n+S\"\nF=r@$(hostname)\nG=a#b\nH=";
        let values: Vec<_> = parse(text).unwrap().into_values().collect();
        let node = format!("r@{}", host_name());
        assert_eq!(values, ["/srv", "/srv/x y$A# z", "/srv/x y$A# z1", "d", "-rabbit a \"b\" +S", &node, "a#b", ""]);
    }

    #[test]
    fn a_value_that_keeps_doubling_is_refused() {
        let text = format!("A=x\n{}", "A=$A$A\n".repeat(30));
        assert_eq!(parse(&text).unwrap_err().line, 22);
    }

    #[test]
    fn what_only_a_shell_can_do_is_refused_with_its_line() {
        for text in ["\nif true; then A=1; fi", "\nA=$(cat /x)", "\n. /other", "\nA=\"b", "\nA = 1", "\nA=${B%c}"] {
            assert_eq!(parse(text).unwrap_err().line, 2, "{text}");
        }
    }
}
