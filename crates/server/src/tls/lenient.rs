//! Lets `webpki` verify kinds of certificate that it refuses on sight, and that RabbitMQ takes.
//!
//! | Whose | Kind |
//! |---|---|
//! | A client's | Of version 1, as `openssl x509 -req` makes; marked as an authority, as `openssl req -x509 -CA` makes |
//! | An intermediate's | With constraints on e-mail addresses or on distinguished names |
//! | Either | With an extension about policies that is marked as critical |
//!
//! It is shown a stand-in that is of version 3 and lacks those parts, which the verifier checks in the original. When
//! it comes to check the issuer's signature of a stand-in, the signature of the original is checked instead.

use rustls::pki_types::{AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm};
use x509_cert::der::asn1::OctetString;
use x509_cert::der::oid::{AssociatedOid, ObjectIdentifier};
use x509_cert::der::{self, AnyRef, Decode, Encode, Tag, TagNumber, Tagged};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::{
    BasicConstraints, CertificatePolicies, InhibitAnyPolicy, NameConstraints, PolicyConstraints,
};

use super::certificate::Certificate;
use super::constraints::is_checked_here;

const ABOUT_POLICIES: [ObjectIdentifier; 3] = [CertificatePolicies::OID, InhibitAnyPolicy::OID, PolicyConstraints::OID];
const VERSION: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(0) };
const EXTENSIONS: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(3) };
/// The integer 2.
const VERSION_3: [u8; 3] = [0x02, 0x01, 0x02];

#[derive(Debug)]
pub(super) struct StandIn {
    pub(super) der: CertificateDer<'static>,
    /// The part that a signature covers.
    signed: Vec<u8>,
    signed_in_original: Vec<u8>,
}

impl StandIn {
    pub(super) fn of_client(original: &[u8]) -> der::Result<Self> {
        Self::of(original, |extension| {
            Ok(Some(extension).filter(|extension| extension.extn_id != BasicConstraints::OID))
        })
    }

    /// `adapt` gives what takes the place of an extension.
    fn of(original: &[u8], adapt: fn(Extension) -> der::Result<Option<Extension>>) -> der::Result<Self> {
        let [signed_in_original, algorithm, signature] = Vec::<AnyRef<'_>>::from_der(original)?[..] else {
            return Err(Tag::Sequence.value_error().into());
        };
        let fields: Vec<AnyRef<'_>> = signed_in_original.decode_as()?;
        let mut copied = AnyRef::new(VERSION, &VERSION_3)?.to_der()?;
        for field in fields.iter().filter(|field| field.tag() != VERSION) {
            if field.tag() != EXTENSIONS {
                copied.extend(field.to_der()?);
                continue;
            }
            let mut extensions = Vec::new();
            for extension in Vec::<Extension>::from_der(field.value())? {
                if !ABOUT_POLICIES.contains(&extension.extn_id) {
                    extensions.extend(adapt(extension)?);
                }
            }
            if !extensions.is_empty() {
                copied.extend(AnyRef::new(EXTENSIONS, &extensions.to_der()?)?.to_der()?);
            }
        }
        let signed = AnyRef::new(Tag::Sequence, &copied)?;
        Ok(Self {
            der: vec![signed, algorithm, signature].to_der()?.into(),
            signed: signed.to_der()?,
            signed_in_original: signed_in_original.to_der()?,
        })
    }
}

/// Leaves the name constraints that `webpki` can judge.
fn narrow_name_constraints(extension: Extension) -> der::Result<Option<Extension>> {
    if extension.extn_id != NameConstraints::OID {
        return Ok(Some(extension));
    }
    let mut constraints = NameConstraints::from_der(extension.extn_value.as_bytes())?;
    for subtrees in [&mut constraints.permitted_subtrees, &mut constraints.excluded_subtrees] {
        if let Some(list) = subtrees {
            list.retain(|subtree| !is_checked_here(&subtree.base));
        }
        subtrees.take_if(|list| list.is_empty());
    }
    if constraints.permitted_subtrees.is_none() && constraints.excluded_subtrees.is_none() {
        return Ok(None);
    }
    Ok(Some(Extension { extn_value: OctetString::new(constraints.to_der()?)?, ..extension }))
}

/// The stand-ins of one handshake.
#[derive(Debug)]
pub(super) struct StandIns {
    pub(super) client: StandIn,
    intermediates: Vec<(StandIn, Certificate)>,
}

impl StandIns {
    /// An intermediate that cannot be read is passed over.
    pub(super) fn new<'a>(client: &[u8], intermediates: impl Iterator<Item = &'a [u8]>) -> der::Result<Self> {
        let mut all = Self { client: StandIn::of_client(client)?, intermediates: Vec::new() };
        for der in intermediates {
            let (Ok(stand_in), Some(original)) = (StandIn::of(der, narrow_name_constraints), Certificate::parse(der))
            else {
                continue;
            };
            // If two shared a stand-in, the signature of one could vouch for the constraints of the other.
            if all.find(&stand_in.signed).is_none() {
                all.intermediates.push((stand_in, original));
            }
        }
        Ok(all)
    }

    fn find(&self, signed: &[u8]) -> Option<&StandIn> {
        let mut all = [&self.client].into_iter().chain(self.intermediates.iter().map(|(stand_in, _)| stand_in));
        all.find(|stand_in| stand_in.signed == signed)
    }

    pub(super) fn intermediates(&self) -> Vec<CertificateDer<'_>> {
        self.intermediates.iter().map(|(stand_in, _)| stand_in.der[..].into()).collect()
    }

    pub(super) fn original_of(&self, intermediate: &[u8]) -> Option<&Certificate> {
        self.intermediates.iter().find(|(stand_in, _)| *stand_in.der == *intermediate).map(|(_, original)| original)
    }

    pub(super) fn adapt<'a>(&'a self, algorithm: &'a dyn SignatureVerificationAlgorithm) -> Algorithm<'a> {
        Algorithm { algorithm, stand_ins: self }
    }
}

#[derive(Debug)]
pub(super) struct Algorithm<'a> {
    algorithm: &'a dyn SignatureVerificationAlgorithm,
    stand_ins: &'a StandIns,
}

impl SignatureVerificationAlgorithm for Algorithm<'_> {
    fn verify_signature(&self, public_key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let message = self.stand_ins.find(message).map_or(message, |stand_in| &stand_in.signed_in_original);
        self.algorithm.verify_signature(public_key, message, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}
