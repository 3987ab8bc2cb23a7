//! The name constraints of RFC 5280 that `webpki` cannot judge: those on e-mail addresses and distinguished names.

use x509_cert::ext::pkix::constraints::name::GeneralSubtrees;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{NameConstraints, SubjectAltName};
use x509_cert::name::Name;

use super::certificate::Certificate;
use super::names::{distinguished_name, email_addresses};

pub(super) fn is_checked_here(base: &GeneralName) -> bool {
    matches!(base, GeneralName::Rfc822Name(_) | GeneralName::DirectoryName(_))
}

/// Whether `authority` may vouch for all such names of `holder`.
pub(super) fn permits(authority: &Certificate, holder: &Certificate) -> bool {
    let Some(constraints) = authority.extension::<NameConstraints>() else { return true };
    let subject = holder.fields().subject();
    let mut addresses = email_addresses(subject);
    let mut names = Vec::from_iter((!subject.is_empty()).then(|| subject.clone()));
    for name in holder.extension::<SubjectAltName>().map(|names| names.0).unwrap_or_default() {
        match name {
            GeneralName::Rfc822Name(address) => addresses.push(address.to_string()),
            GeneralName::DirectoryName(name) => names.push(name),
            _ => {}
        }
    }
    let allows_address = |address: &String| {
        allows(&constraints, |base| match base {
            GeneralName::Rfc822Name(base) => Some(covers_address(base.as_str(), address)),
            _ => None,
        })
    };
    let allows_name = |name: &Name| {
        allows(&constraints, |base| match base {
            GeneralName::DirectoryName(base) => Some(covers_name(base, name)),
            _ => None,
        })
    };
    addresses.iter().all(allows_address) && names.iter().all(allows_name)
}

/// `covers` says whether a subtree holds the name, and gives `None` for one of another kind of name.
fn allows(constraints: &NameConstraints, covers: impl Fn(&GeneralName) -> Option<bool>) -> bool {
    let answers = |subtrees: &Option<GeneralSubtrees>| {
        Vec::from_iter(subtrees.iter().flatten().filter_map(|subtree| covers(&subtree.base)))
    };
    let permitted = answers(&constraints.permitted_subtrees);
    (permitted.is_empty() || permitted.contains(&true)) && !answers(&constraints.excluded_subtrees).contains(&true)
}

/// A base is one mailbox, one host, or with a dot in front the hosts below a domain.
fn covers_address(base: &str, address: &str) -> bool {
    let Some((mailbox, host)) = address.rsplit_once('@') else { return false };
    match base.rsplit_once('@') {
        Some((base_mailbox, base_host)) => mailbox == base_mailbox && host.eq_ignore_ascii_case(base_host),
        None if base.starts_with('.') => host.to_ascii_lowercase().ends_with(&base.to_ascii_lowercase()),
        None => host.eq_ignore_ascii_case(base),
    }
}

/// A name is spelt with its most general part last, and commas inside a value are escaped.
fn covers_name(base: &Name, name: &Name) -> bool {
    let base = distinguished_name(base).to_ascii_lowercase();
    let name = distinguished_name(name).to_ascii_lowercase();
    let is_whole_parts = |rest: &str| {
        let backslashes = |before: &str| before.len() - before.trim_end_matches('\\').len();
        rest.is_empty() || rest.strip_suffix(',').is_some_and(|before| backslashes(before) % 2 == 0)
    };
    base.is_empty() || name.strip_suffix(&base).is_some_and(is_whole_parts)
}
