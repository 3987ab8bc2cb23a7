//! The keys for the first user, for passwords, and for the ways to log in.

use leveret_core::{Hashing, PasswordRule, Permission};

use super::super::source::{Entry, Source};
use crate::Failure;
use crate::settings::{CertificateName, GUEST, Settings, override_option, override_with};

pub(super) fn apply(source: &mut Source, settings: &mut Settings) -> Result<(), Failure> {
    first_user(source, settings)?;
    loopback_users(source, settings)?;
    passwords(source, settings)?;
    mechanisms(source, settings)?;
    certificate_name(source, settings)
}

fn first_user(source: &mut Source, settings: &mut Settings) -> Result<(), Failure> {
    let users = &mut settings.users;
    override_option(&mut users.name, source.read("default_user", Entry::text)?);
    override_option(&mut users.password, source.read("default_pass", Entry::text)?);
    override_option(&mut settings.boot.default_vhost, source.parse("default_vhost")?);
    if source.has_any("default_permissions") {
        users.permission = Some(permission(source, "default_permissions")?);
    }
    // To name any tag is to name them all: the user is then no administrator unless that is among them.
    let entries = source.take_all("default_user_tags");
    let mut tags = Vec::new();
    for entry in &entries {
        match entry.name_in("default_user_tags") {
            Some(tag) => tags.extend(entry.flag()?.then_some(tag)),
            None => entry.choice(&[("none", ())])?,
        }
    }
    tags.sort();
    override_option(&mut users.tags, (!entries.is_empty()).then_some(tags));
    Ok(())
}

/// A right that is not named is full.
pub(super) fn permission(source: &mut Source, group: &str) -> Result<Permission, Failure> {
    let mut permission = Permission::full();
    let Permission { configure, write, read } = &mut permission;
    for (right, pattern) in [("configure", configure), ("write", write), ("read", read)] {
        override_with(pattern, source.read(&format!("{group}.{right}"), Entry::pattern)?);
    }
    Ok(permission)
}

fn loopback_users(source: &mut Source, settings: &mut Settings) -> Result<(), Failure> {
    let entries = source.take_all("loopback_users");
    let loopback = &mut settings.users.loopback;
    // A list of Erlang terms is whole, so leaving guest out of it is meant.
    if entries.iter().any(|entry| !entry.has_schema) {
        *loopback = [(GUEST.into(), false)].into();
    }
    for entry in entries {
        match (entry.name_in("loopback_users"), entry.flag()) {
            (None, _) => *loopback = [(GUEST.into(), entry.choice(&[("none", false)])?)].into(),
            (Some(name), Ok(is_only)) => _ = loopback.insert(name, is_only),
            (Some(_), Err(_)) => {
                let remark = entry.error("this changes nothing; only `true` keeps a user to loopback, as in RabbitMQ");
                settings.remarks.push(remark.to_string());
            }
        }
    }
    Ok(())
}

fn passwords(source: &mut Source, settings: &mut Settings) -> Result<(), Failure> {
    let hashings = [
        ("rabbit_password_hashing_sha256", Hashing::Sha256),
        ("rabbit_password_hashing_sha512", Hashing::Sha512),
        ("rabbit_password_hashing_md5", Hashing::Md5),
    ];
    override_with(&mut settings.broker.hashing, source.choice("password_hashing_module", &hashings)?);

    let min_length = source.parse("credential_validator.min_length")?;
    let pattern = source.read("credential_validator.regexp", Entry::pattern)?;
    let Some(backend) = source.take("credential_validator.validation_backend") else {
        if min_length.is_some() || pattern.is_some() {
            return Err("credential_validator.validation_backend is not set, so the rule would check nothing".into());
        }
        return Ok(());
    };
    settings.broker.password_rule = match backend.value.trim_start_matches("rabbit_credential_validator_") {
        "accept_everything" => PasswordRule::Any,
        "min_password_length" => PasswordRule::MinLength(min_length.unwrap_or(5)),
        "password_regexp" => PasswordRule::Matches(pattern.ok_or("credential_validator.regexp is not set")?),
        _ => return Err(backend.cannot_honour("it checks a password's length, or matches it with a pattern")),
    };
    Ok(())
}

fn mechanisms(source: &mut Source, settings: &mut Settings) -> Result<(), Failure> {
    let (connection, users) = (&mut settings.connection, &mut settings.users);
    if let Some(name) = source.parse::<String>("anonymous_login_user")? {
        users.has_no_anonymous_user = name == "none";
        connection.anonymous_user = (name != "none").then_some(name);
    }
    let listed = source.take_all("auth_mechanisms");
    if let Some(first) = listed.first() {
        let is_listed = |name| listed.iter().any(|entry| entry.value.eq_ignore_ascii_case(name));
        let own = &mut connection.mechanisms;
        own.plain = is_listed("PLAIN");
        own.amqplain = is_listed("AMQPLAIN");
        own.external = is_listed("EXTERNAL");
        own.anonymous = is_listed("ANONYMOUS");
        if !(own.plain || own.amqplain || own.external || own.anonymous) {
            return Err(first.cannot_honour("it has PLAIN, AMQPLAIN, EXTERNAL and ANONYMOUS"));
        }
        if own.anonymous && !users.has_no_anonymous_user {
            connection.anonymous_user.get_or_insert_with(|| GUEST.into());
        }
    }
    override_with(&mut connection.anonymous_password, source.read("anonymous_login_pass", Entry::text)?);
    Ok(())
}

fn certificate_name(source: &mut Source, settings: &mut Settings) -> Result<(), Failure> {
    use CertificateName::*;

    let kinds = [("dns", Dns), ("email", Email), ("uri", Uri), ("ip", Ip), ("other_name", OtherName)];
    let given_kind = source.choice("ssl_cert_login_san_type", &kinds)?;
    override_option(&mut settings.users.alternative_name_kind, given_kind);
    let kind = settings.users.alternative_name_kind.unwrap_or(Dns);
    let names = [
        ("distinguished_name", DistinguishedName),
        ("common_name", CommonName),
        ("subject_alternative_name", kind),
        ("subject_alt_name", kind),
    ];
    let mechanisms = &mut settings.connection.mechanisms;
    if !matches!(mechanisms.certificate_name, DistinguishedName | CommonName) {
        override_with(&mut mechanisms.certificate_name, given_kind);
    }
    override_with(&mut mechanisms.certificate_name, source.choice("ssl_cert_login_from", &names)?);
    override_with(&mut mechanisms.alternative_name_index, source.parse("ssl_cert_login_san_index")?);
    Ok(())
}
