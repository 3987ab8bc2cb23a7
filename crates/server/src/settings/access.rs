//! The settings that decide who gets in.

use std::collections::BTreeMap;

use leveret_core::broker::seed::FirstUser;
use leveret_core::model::names::Name;
use leveret_core::model::permission::Permission;
use serde::Deserialize;

pub(crate) const GUEST: &str = "guest";
pub(super) const USER_VARIABLE: &str = "RABBITMQ_DEFAULT_USER";

/// What the settings say about users. Each file or variable may give a part of it.
#[derive(Default)]
pub(super) struct Users {
    pub(super) name: Option<String>,
    pub(super) password: Option<String>,
    pub(super) tags: Option<Vec<String>>,
    pub(super) permission: Option<Permission>,
    /// Whether `leveret.toml` has a `[user]`.
    pub(super) is_in_own_file: bool,
    /// Whether `name` is that of the variable in the process's environment.
    pub(super) is_named_by_variable: bool,
    /// Whether each of these may log in only over loopback.
    pub(super) loopback: BTreeMap<String, bool>,
    // RabbitMQ's files are read before its variables. These two are remembered from the files, because they change
    // the meaning of keys that a variable may set.
    pub(super) has_no_anonymous_user: bool,
    pub(super) alternative_name_kind: Option<CertificateName>,
}

impl Users {
    /// The setting that lets guest log in from other hosts, if one does.
    pub(super) fn guest_opened_by(&self) -> Option<&'static str> {
        match self.loopback.get(GUEST) {
            Some(true) => None,
            Some(false) => Some("loopback_users"),
            None => (self.is_named_by_variable && self.name.as_deref() == Some(GUEST)).then_some(USER_VARIABLE),
        }
    }

    /// The users who may log in only over loopback. guest stays among them unless a setting opens it on purpose.
    pub(super) fn loopback_users(&self) -> Vec<Name> {
        let others = self.loopback.iter().filter(|(name, is_only)| **is_only && *name != GUEST);
        let guest = self.guest_opened_by().is_none().then_some(GUEST);
        others.map(|(name, _)| name.as_str()).chain(guest).map(Name::from).collect()
    }

    pub(super) fn is_configured(&self) -> bool {
        self.name.is_some() || self.password.is_some() || self.tags.is_some() || self.permission.is_some()
    }

    pub(super) fn first_user(self) -> Result<Option<FirstUser>, String> {
        if !self.is_configured() {
            return Ok(None);
        }
        let name = self.name.unwrap_or_else(|| GUEST.into());
        let password = match self.password {
            Some(password) if !password.is_empty() => password,
            // Everybody knows this password, so it is never implied for a user who may come from another host.
            None if name == GUEST && !self.is_named_by_variable => GUEST.into(),
            _ => {
                return Err(format!(
                    "the user {name:?} is named without a password: set RABBITMQ_DEFAULT_PASS, or default_pass"
                ));
            }
        };
        let tags = self.tags.unwrap_or_else(|| vec!["administrator".into()]);
        Ok(Some(FirstUser { name, password, tags, permission: self.permission.unwrap_or_else(Permission::full) }))
    }
}

/// The ways in which an AMQP client may log in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mechanisms {
    pub(crate) plain: bool,
    pub(crate) amqplain: bool,
    pub(crate) external: bool,
    /// It is offered only if an anonymous user is named as well.
    pub(crate) anonymous: bool,
    pub(crate) certificate_name: CertificateName,
    /// Which of the alternative names of that kind.
    pub(crate) alternative_name_index: usize,
}

impl Default for Mechanisms {
    fn default() -> Self {
        Self {
            plain: true,
            amqplain: true,
            external: false,
            anonymous: true,
            certificate_name: CertificateName::DistinguishedName,
            alternative_name_index: 0,
        }
    }
}

/// The part of a client's certificate that is its user name. All but the first two are kinds of alternative name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CertificateName {
    DistinguishedName,
    CommonName,
    Dns,
    Email,
    Uri,
    Ip,
    OtherName,
}
