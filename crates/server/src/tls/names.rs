//! The user that a client's certificate names, spelled as RabbitMQ spells it, so that imported users can log in.

use std::net::IpAddr;

use tokio_util::either::Either;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Any, Encode, Tag, Tagged};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::name::Name;

use super::Stream;
use super::certificate::Certificate;
use crate::settings::{CertificateName, Mechanisms};

const COMMON_NAME: &str = "2.5.4.3";
const EMAIL_ADDRESS: &str = "1.2.840.113549.1.9.1";
/// Any other attribute, even the street, goes by its number.
const LABELS: [(&str, &str); 16] = [
    (COMMON_NAME, "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "SERIALNUMBER"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "TITLE"),
    ("2.5.4.42", "GIVENNAME"),
    ("2.5.4.43", "INITIALS"),
    ("2.5.4.44", "GENERATIONQUALIFIER"),
    ("2.5.4.65", "PSEUDONYM"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    (EMAIL_ADDRESS, "EMAILADDRESS"),
];

/// `None` unless the client has shown a certificate, which was then verified. The error says what name it lacks.
pub(crate) fn user_name(stream: &Stream, mechanisms: Mechanisms) -> Option<Result<String, String>> {
    let Either::Right(tls) = stream else { return None };
    let certificate = Certificate::parse(tls.get_ref().1.peer_certificates()?.first()?)?;
    let kind = mechanisms.certificate_name;
    let index = mechanisms.alternative_name_index;
    let name = match kind {
        CertificateName::DistinguishedName => Some(certificate.subject()),
        CertificateName::CommonName => common_name(certificate.fields().subject()),
        _ => alternative_name(&certificate, kind, index),
    };
    Some(name.ok_or_else(|| match kind {
        CertificateName::CommonName => format!("the certificate {} has no common name", certificate.subject()),
        _ => format!("the certificate {} has no alternative name {kind:?} at index {index}", certificate.subject()),
    }))
}

pub(super) fn distinguished_name(name: &Name) -> String {
    let parts = name.iter_rdn().map(|part| part.iter().map(attribute).collect::<Vec<_>>().join("+"));
    let mut parts: Vec<_> = parts.collect();
    parts.reverse();
    parts.join(",")
}

pub(super) fn email_addresses(name: &Name) -> Vec<String> {
    let attributes = name.iter().filter(|attribute| attribute.oid.to_string() == EMAIL_ADDRESS);
    attributes.map(|attribute| text(&attribute.value).unwrap_or_default()).collect()
}

fn common_name(name: &Name) -> Option<String> {
    let attributes = name.iter().filter(|attribute| attribute.oid.to_string() == COMMON_NAME);
    let names: Vec<_> = attributes.map(|attribute| text(&attribute.value)).collect::<Option<_>>()?;
    (!names.is_empty()).then(|| names.join(","))
}

fn alternative_name(certificate: &Certificate, kind: CertificateName, index: usize) -> Option<String> {
    let SubjectAltName(names) = certificate.extension()?;
    let mut of_kind = names.into_iter().filter_map(|name| match (kind, name) {
        (CertificateName::Dns, GeneralName::DnsName(name))
        | (CertificateName::Email, GeneralName::Rfc822Name(name))
        | (CertificateName::Uri, GeneralName::UniformResourceIdentifier(name)) => Some(Some(name.to_string())),
        (CertificateName::Ip, GeneralName::IpAddress(address)) => Some(ip_address(address.as_bytes())),
        (CertificateName::OtherName, GeneralName::OtherName(name)) => Some(text(&name.value)),
        _ => None,
    });
    of_kind.nth(index)?
}

fn ip_address(bytes: &[u8]) -> Option<String> {
    let version_4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    let address = version_4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
    address.ok().map(|address| address.to_string())
}

fn attribute(attribute: &AttributeTypeAndValue) -> String {
    let number = attribute.oid.to_string();
    let label = LABELS.iter().find(|(known, _)| *known == number).map(|(_, label)| *label);
    let is_text = attribute.value.tag() != Tag::Ia5String || matches!(label, Some("DC" | "EMAILADDRESS"));
    let value = text(&attribute.value).filter(|_| is_text).unwrap_or_else(|| erlang_binary(&attribute.value));
    format!("{}={}", label.unwrap_or(&number), escape(&value))
}

fn text(value: &Any) -> Option<String> {
    let bytes = value.value();
    match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String => String::from_utf8(bytes.into()).ok(),
        Tag::TeletexString => Some(bytes.iter().copied().map(char::from).collect()),
        Tag::BmpString => {
            encoding_rs::UTF_16BE.decode_without_bom_handling_and_without_replacement(bytes).map(Into::into)
        }
        _ => None,
    }
}

/// How RabbitMQ spells a value that it cannot decode.
fn erlang_binary(value: &Any) -> String {
    let bytes: Vec<_> = value.to_der().unwrap_or_default().iter().map(u8::to_string).collect();
    format!("<<{}>>", bytes.join(","))
}

/// As RFC 4514 has it, but also `~` and each byte beyond ASCII in hexadecimal.
fn escape(value: &str) -> String {
    let mut escaped = String::new();
    for (index, byte) in value.bytes().enumerate() {
        let is_special = b"\"+,;<>\\".contains(&byte)
            || index == 0 && matches!(byte, b' ' | b'#')
            || index == value.len() - 1 && byte == b' ';
        match byte {
            _ if is_special => escaped.extend(['\\', byte.into()]),
            b' '..b'~' => escaped.push(byte.into()),
            _ => escaped += &format!("\\{byte:02X}"),
        }
    }
    escaped
}
