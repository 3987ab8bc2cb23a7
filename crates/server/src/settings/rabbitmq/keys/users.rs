//! The keys for the first user, for passwords, and for the ways to log in.

use leveret_config::{Entry, Source};
use leveret_core::model::config::PasswordRule;
use leveret_core::model::password::Hashing;
use leveret_core::model::permission::Permission;

use super::read_pattern;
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
    // Tags that are set replace the default ones, so the user is an administrator only if that tag is among them.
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

/// A right that the settings leave out allows everything.
pub(super) fn permission(source: &mut Source, group: &str) -> Result<Permission, Failure> {
    let mut permission = Permission::full();
    let Permission { configure, write, read } = &mut permission;
    for (right, pattern) in [("configure", configure), ("write", write), ("read", read)] {
        override_with(pattern, source.read(&format!("{group}.{right}"), read_pattern)?);
    }
    Ok(permission)
}

fn loopback_users(source: &mut Source, settings: &mut Settings) -> Result<(), Failure> {
    let entries = source.take_all("loopback_users");
    let loopback = &mut settings.users.loopback;
    // An Erlang list replaces the default list, so guest is opened to other hosts unless the list names it.
    if entries.iter().any(|entry| !entry.has_schema) {
        *loopback = [(GUEST.into(), false)].into();
    }
    for entry in entries {
        match (entry.name_in("loopback_users"), entry.flag()) {
            (None, _) => *loopback = [(GUEST.into(), entry.choice(&[("none", false)])?)].into(),
            (Some(name), Ok(is_only)) => {
                loopback.insert(name, is_only);
            }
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
    let pattern = source.read("credential_validator.regexp", read_pattern)?;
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
    let connection = &mut settings.connection;
    let users = &mut settings.users;
    if let Some(name) = source.parse::<String>("anonymous_login_user")? {
        users.has_no_anonymous_user = name == "none";
        connection.anonymous_user = (name != "none").then_some(name);
    }
    let listed = source.take_all("auth_mechanisms");
    if let Some(first) = listed.first() {
        let is_listed = |name| listed.iter().any(|entry| entry.value.eq_ignore_ascii_case(name));
        let mechanisms = &mut connection.mechanisms;
        mechanisms.plain = is_listed("PLAIN");
        mechanisms.amqplain = is_listed("AMQPLAIN");
        mechanisms.external = is_listed("EXTERNAL");
        mechanisms.anonymous = is_listed("ANONYMOUS");
        if !(mechanisms.plain || mechanisms.amqplain || mechanisms.external || mechanisms.anonymous) {
            return Err(first.cannot_honour("it has PLAIN, AMQPLAIN, EXTERNAL and ANONYMOUS"));
        }
        if mechanisms.anonymous && !users.has_no_anonymous_user {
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
