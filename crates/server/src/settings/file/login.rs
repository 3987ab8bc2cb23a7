//! The table `[login]`.

use leveret_core::model::config::PasswordRule;
use leveret_core::model::password::Hashing;
use leveret_core::model::pattern::Pattern;
use serde::{Deserialize, Deserializer, de};

use crate::settings::{CertificateName, GUEST, Settings, override_with};

#[derive(Deserialize)]
#[serde(remote = "Hashing", rename_all = "snake_case")]
enum HashingName {
    Argon2,
    Sha256,
    Sha512,
}

#[derive(Deserialize)]
#[serde(transparent)]
struct PasswordHashing(#[serde(with = "HashingName")] Hashing);

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Mechanism {
    Plain,
    AmqPlain,
    External,
}

/// A number is the least length, and text is a pattern.
struct Rule(PasswordRule);

impl<'de> Deserialize<'de> for Rule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let rule = match toml::Value::deserialize(deserializer)? {
            toml::Value::Integer(length @ 0..) => PasswordRule::MinLength(length as usize),
            toml::Value::String(pattern) => {
                PasswordRule::Matches(Pattern::new(&pattern).map_err(|exception| de::Error::custom(exception.detail))?)
            }
            _ => return Err(de::Error::custom("expected the least length, or a regular expression")),
        };
        Ok(Self(rule))
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Login {
    mechanisms: Option<Vec<Mechanism>>,
    certificate_name: Option<CertificateName>,
    alternative_name_index: Option<usize>,
    password_hashing: Option<PasswordHashing>,
    password_rule: Option<Rule>,
    loopback_users: Option<Vec<String>>,
}

impl Login {
    pub(super) fn apply(self, settings: &mut Settings) {
        let mechanisms = &mut settings.connection.mechanisms;
        if let Some(listed) = self.mechanisms {
            mechanisms.plain = listed.contains(&Mechanism::Plain);
            mechanisms.amqplain = listed.contains(&Mechanism::AmqPlain);
            mechanisms.external = listed.contains(&Mechanism::External);
            mechanisms.anonymous = false;
        }
        override_with(&mut mechanisms.certificate_name, self.certificate_name);
        override_with(&mut mechanisms.alternative_name_index, self.alternative_name_index);
        override_with(&mut settings.broker.hashing, self.password_hashing.map(|hashing| hashing.0));
        override_with(&mut settings.broker.password_rule, self.password_rule.map(|rule| rule.0));
        if let Some(names) = self.loopback_users {
            settings.users.loopback = [(GUEST.into(), false)].into();
            settings.users.loopback.extend(names.into_iter().map(|name| (name, true)));
        }
    }
}
