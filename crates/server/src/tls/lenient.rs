//! Lets `webpki` verify kinds of client certificate that it refuses on sight, and that RabbitMQ takes: those of
//! version 1, which `openssl x509 -req` makes; those marked as authorities, which `openssl req -x509 -CA` makes; and
//! those whose list of policies is marked as critical.
//!
//! It is shown a stand-in that is of version 3 and lacks those two extensions. Neither says who the holder is. When it
//! comes to check the issuer's signature of the stand-in, the signature of the original is checked instead.

use rustls::pki_types::{AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::{self, AnyRef, Decode, Encode, Tag, TagNumber, Tagged};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::{BasicConstraints, CertificatePolicies};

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
    pub(super) fn of(original: &[u8]) -> der::Result<Self> {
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
            let mut extensions = Vec::<Extension>::from_der(field.value())?;
            extensions
                .retain(|extension| ![BasicConstraints::OID, CertificatePolicies::OID].contains(&extension.extn_id));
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

    pub(super) fn adapt<'a>(&'a self, algorithm: &'a dyn SignatureVerificationAlgorithm) -> Algorithm<'a> {
        Algorithm { algorithm, stand_in: self }
    }
}

#[derive(Debug)]
pub(super) struct Algorithm<'a> {
    algorithm: &'a dyn SignatureVerificationAlgorithm,
    stand_in: &'a StandIn,
}

impl SignatureVerificationAlgorithm for Algorithm<'_> {
    fn verify_signature(&self, public_key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let message = if message == self.stand_in.signed { &self.stand_in.signed_in_original } else { message };
        self.algorithm.verify_signature(public_key, message, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}
