//! One setting, and the ways in which RabbitMQ reads its value.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;

use crate::Failure;

/// How an encrypted value begins in `rabbitmq.conf`.
pub const ENCRYPTED_PREFIX: &str = "encrypted:";

/// A key and its value. The errors of its methods name the origin and the key.
#[derive(Clone)]
pub struct Entry {
    /// As `rabbitmq.conf` spells it, whichever syntax it was written in.
    pub key: String,
    /// The value, without its quotes.
    pub value: String,
    /// The file and the line, or the variable.
    pub origin: String,
    /// Whether it was written as in `rabbitmq.conf`, where every key must be known. Erlang terms may have any.
    pub has_schema: bool,
}

impl Entry {
    /// An error that says where this setting is.
    pub fn error(&self, cause: impl Display) -> Failure {
        format!("{} ({}): {cause}", self.origin, self.key).into()
    }

    /// The error for a setting that asks for something that Leveret lacks.
    pub fn cannot_honour(&self, reason: &str) -> Failure {
        self.error(format!("Leveret cannot honour this setting, so it will not start with it: {reason}"))
    }

    /// The value as a `T`. An empty value is an error.
    pub fn parse<T: FromStr<Err: Display>>(&self) -> Result<T, Failure> {
        if self.value.is_empty() {
            return Err(self.error("the value is empty"));
        }
        self.value.parse().map_err(|error| self.error(error))
    }

    /// The one of `choices` that the value names, in any case.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Failure> {
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&self.value)).map(|(_, choice)| *choice);
        found.ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.error(format!("'{}' is not one of {}", self.value, names.join(", ")))
        })
    }

    /// The value as a boolean.
    pub fn flag(&self) -> Result<bool, Failure> {
        self.choice(&[("true", true), ("false", false), ("on", true), ("off", false)])
    }

    /// The value as a limit, or `None` if it says that there is none.
    pub fn limit<T: FromStr<Err: Display>>(&self) -> Result<Option<T>, Failure> {
        match &*self.value {
            "infinity" | "undefined" | "false" => Ok(None),
            _ => self.parse().map(Some),
        }
    }

    /// The value as it is. Unlike [`Self::parse`], this accepts an empty one.
    pub fn text(&self) -> Result<String, Failure> {
        Ok(self.value.clone())
    }

    /// The value as a size in which `KB` is 1024 bytes. RabbitMQ reads all but its memory and disk limits this way.
    pub fn binary_size<T: FromStr<Err: Display>>(&self) -> Result<T, Failure> {
        let value = self.value.to_ascii_uppercase();
        match value.strip_suffix('B').filter(|rest| rest.ends_with(['K', 'M', 'G'])) {
            Some(rest) => format!("{rest}iB").parse().map_err(|error| self.error(error)),
            None => self.parse(),
        }
    }

    /// The value as a duration such as `1h30m`, with `f` for fortnights. A bare number is in milliseconds.
    pub fn duration(&self) -> Result<Duration, Failure> {
        let fortnights = self.value.split_once('f').and_then(|(count, rest)| Some((count.parse::<u16>().ok()?, rest)));
        let text = match fortnights {
            Some((count, rest)) => format!("{}w{rest}", 2 * u32::from(count)),
            None => self.value.clone(),
        };
        let duration = text.parse().map(Duration::from_millis).or_else(|_| humantime::parse_duration(&text));
        duration.map_err(|_| self.error(format!("'{}' is not a duration, such as 1h30m", self.value)))
    }

    /// What follows `group` and a dot, as a name. `None` for the group's own key.
    pub fn name_in(&self, group: &str) -> Option<String> {
        self.key.get(group.len() + 1..).map(|name| name.replace("\\.", "."))
    }
}

/// A number of bytes, such as `1048576`, `16MiB` or `2GB`. A unit is a power of two only if it has an `i`, which is
/// how RabbitMQ reads an amount of memory or disk.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let size: ByteSize = text.parse().map_err(|_| format!("'{text}' is not a size, such as 16MiB"))?;
    Ok(size.0)
}
