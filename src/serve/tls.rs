//! The serving key pair and the check on clients, each replaceable while serving.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use loopguard_core::time::Time;
use rustls::{
    RootCertStore, ServerConfig,
    crypto::{CryptoProvider, ring},
    pki_types::{
        CertificateDer, PrivateKeyDer,
        pem::{self, PemObject},
    },
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
};

use super::{proof::Proof, reload::FileContent};

/// How long replicas still know each other by a key that has been replaced. Kubelets pass a
/// renewed Secret on minutes apart.
const RETIRED_KEY_LIFE: Duration = Duration::from_secs(15 * 60);
const RETIRED_KEYS: usize = 4;

/// None of these carries the PEM parser's own text, which can quote a line of the private key.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} holds no PEM certificate", .0.display())]
    NoCertificate(PathBuf),
    #[error("{} holds no unencrypted PEM private key (PKCS#1, SEC1 or PKCS#8)", .0.display())]
    NoKey(PathBuf),
    #[error("{} is cut short or is not valid PEM", .0.display())]
    Pem(PathBuf),
    #[error("{} holds a certificate that is not valid X.509 version 3", .0.display())]
    Certificate(PathBuf),
    #[error(
        "the key in {} is not RSA (2048 to 4096 bits), ECDSA (P-256, P-384) or Ed25519",
        .0.display()
    )]
    KeyKind(PathBuf),
    #[error(
        "the key in {} does not belong to the first certificate in {}",
        key.display(), cert.display()
    )]
    Mismatch { cert: PathBuf, key: PathBuf },
    #[error("cannot make a self-signed certificate")]
    SelfSign(#[source] Box<dyn std::error::Error + Send + Sync>),
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but it is what kube builds on"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

pub fn random_number() -> u128 {
    let mut bytes = [0; 16];
    provider().secure_random.fill(&mut bytes).expect("the operating system has random numbers");
    u128::from_be_bytes(bytes)
}

/// A certificate chain and the key that is known to belong to it.
pub struct KeyPair {
    certified: Arc<CertifiedKey>,
    proof: Proof,
    expiry: Time,
}

impl KeyPair {
    pub fn parse([cert, key]: &[FileContent; 2]) -> Result<Self, Error> {
        let chain = certificates(cert)?;
        let invalid = || Error::Certificate(cert.path.clone());
        let expiries: Option<Vec<Time>> = chain.iter().map(|der| expiry(der)).collect();
        let expiry = expiries.ok_or_else(invalid)?[0];

        let der = PrivateKeyDer::from_pem_slice(pem_text(key)).map_err(|error| match error {
            pem::Error::NoItemsFound => Error::NoKey(key.path.clone()),
            _ => Error::Pem(key.path.clone()),
        })?;
        let certified = CertifiedKey::from_der(chain, der, &provider()).map_err(|e| match e {
            rustls::Error::InconsistentKeys(_) => {
                Error::Mismatch { cert: cert.path.clone(), key: key.path.clone() }
            }
            rustls::Error::InvalidCertificate(_) => invalid(),
            _ => Error::KeyKind(key.path.clone()),
        })?;
        let certified = Arc::new(certified);
        let proof = Proof::new(&certified, provider()).map_err(|_| invalid())?;
        Ok(Self { certified, proof, expiry })
    }

    /// For trying the guard on loopback. The key never leaves memory.
    pub fn self_signed() -> Result<Self, Error> {
        let names = ["localhost", "127.0.0.1", "::1"].map(String::from);
        let made =
            rcgen::generate_simple_self_signed(names).map_err(|e| Error::SelfSign(e.into()))?;
        let pems = [made.cert.pem(), made.signing_key.serialize_pem()];
        Self::parse(&pems.map(|pem| FileContent { path: "memory".into(), bytes: pem.into_bytes() }))
    }
}

/// Who may connect.
pub struct Clients(Arc<dyn ClientCertVerifier>);

impl Clients {
    pub fn anyone() -> Self {
        Self(WebPkiClientVerifier::no_client_auth())
    }

    /// Those with a certificate from one of the authorities in `bundle`.
    pub fn signed_by(bundle: &FileContent) -> Result<Self, Error> {
        let invalid = || Error::Certificate(bundle.path.clone());
        let mut roots = RootCertStore::empty();
        for authority in certificates(bundle)? {
            roots.add(authority).map_err(|_| invalid())?;
        }
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
        verifier.build().map(Self).map_err(|_| invalid())
    }
}

/// What new connections are offered. Open ones keep what they began with.
pub struct Tls {
    pair: KeyPair,
    clients: Clients,
    config: Arc<ServerConfig>,
    /// The latest first, each with the time at which it was replaced.
    retired: Vec<(Proof, Instant)>,
}

impl Tls {
    pub fn new(pair: KeyPair, clients: Clients) -> Self {
        Self { config: server_config(&pair, &clients), pair, clients, retired: Vec::new() }
    }

    /// For the API server.
    pub fn config(&self) -> Arc<ServerConfig> {
        Arc::clone(&self.config)
    }

    /// For other replicas: the serving key, and then those that it has lately replaced.
    pub fn proofs(&self) -> Vec<Proof> {
        let recent = self.retired.iter().filter(|(_, at)| at.elapsed() < RETIRED_KEY_LIFE);
        std::iter::once(&self.pair.proof).chain(recent.map(|(proof, _)| proof)).cloned().collect()
    }

    pub fn expiry(&self) -> Time {
        self.pair.expiry
    }

    pub fn set_pair(&mut self, pair: KeyPair) {
        self.config = server_config(&pair, &self.clients);
        let previous = std::mem::replace(&mut self.pair, pair);
        self.retired.insert(0, (previous.proof, Instant::now()));
        self.retired.truncate(RETIRED_KEYS);
    }

    pub fn set_clients(&mut self, clients: Clients) {
        self.config = server_config(&self.pair, &clients);
        self.clients = clients;
    }
}

/// Starts with an empty session cache, so nobody resumes past a change of trust.
fn server_config(pair: &KeyPair, clients: &Clients) -> Arc<ServerConfig> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring supports TLS 1.2 and 1.3")
        .with_client_cert_verifier(Arc::clone(&clients.0))
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(Arc::clone(&pair.certified))));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    config.into()
}

/// The file without the byte-order mark that Windows editors add.
fn pem_text(file: &FileContent) -> &[u8] {
    file.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&file.bytes)
}

/// At least one certificate.
fn certificates(file: &FileContent) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_slice_iter(pem_text(file)).collect::<Result<Vec<_>, _>>() {
        Ok(all) if all.is_empty() => Err(Error::NoCertificate(file.path.clone())),
        Ok(all) => Ok(all),
        Err(_) => Err(Error::Pem(file.path.clone())),
    }
}

/// When a certificate in DER expires.
pub fn expiry(certificate: &[u8]) -> Option<Time> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let seconds = parsed.validity().not_after.timestamp().try_into().ok()?;
    Some(Time::from_millis(0) + std::time::Duration::from_secs(seconds))
}
