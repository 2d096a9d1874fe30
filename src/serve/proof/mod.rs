//! How two replicas prove to each other that they hold the same serving key.
//!
//! It is TLS 1.3 with a certificate on both sides, where each accepts only its own public key.
//! Issuers, names and dates count for nothing, so any certificate will do, and one from the same
//! CA for another key will not. The standby names the key in SNI, which is how the leader tells
//! it from the API server, and picks among its keys after a renewal.

use std::sync::Arc;

use loopguard_core::finding::fnv;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime},
    server::{
        ClientHello, ParsedCertificate,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS13,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

/// Both sides of the proof for one key.
#[derive(Clone)]
pub struct Proof {
    name: ServerName<'static>,
    leader: Arc<ServerConfig>,
    standby: Arc<ClientConfig>,
}

impl Proof {
    pub fn new(pair: &Arc<CertifiedKey>, provider: Arc<CryptoProvider>) -> Result<Self, Error> {
        let key = public_key(pair.end_entity_cert()?)?;
        let name = format!("{:08x}.replica.loopguard.invalid", fnv(&format!("{:x?}", &*key)));
        let same_key =
            Arc::new(SameKey { key, algorithms: provider.signature_verification_algorithms });
        let own = Arc::new(SingleCertAndKey::from(Arc::clone(pair)));

        let mut leader = ServerConfig::builder_with_provider(Arc::clone(&provider))
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(same_key.clone())
            .with_cert_resolver(own.clone());
        leader.send_tls13_tickets = 0;
        let mut standby = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(same_key)
            .with_client_cert_resolver(own);
        standby.resumption = Resumption::disabled();
        let name = name.try_into().expect("a DNS name");
        Ok(Self { name, leader: leader.into(), standby: standby.into() })
    }

    /// Whether the caller is a standby that asks for this key.
    pub fn is_asked(&self, hello: &ClientHello<'_>) -> bool {
        hello.server_name() == Some(&self.name.to_str())
    }

    pub fn as_leader(&self) -> Arc<ServerConfig> {
        Arc::clone(&self.leader)
    }

    /// Succeeds only once the other end has signed this handshake with the key.
    pub async fn as_standby(&self, socket: TcpStream) -> std::io::Result<TlsStream<TcpStream>> {
        TlsConnector::from(Arc::clone(&self.standby)).connect(self.name.clone(), socket).await
    }
}

fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    Ok(ParsedCertificate::try_from(certificate)?.subject_public_key_info())
}

/// Accepts the holder of one key.
#[derive(Debug)]
struct SameKey {
    key: SubjectPublicKeyInfoDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl SameKey {
    fn check(&self, certificate: &CertificateDer<'_>) -> Result<(), Error> {
        if public_key(certificate)? != self.key {
            return Err(CertificateError::ApplicationVerificationFailure.into());
        }
        Ok(())
    }
}

/// The methods that rustls' two verifiers have in common.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(Error::General("replicas speak only TLS 1.3".into()))
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for SameKey {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(certificate).map(|()| ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for SameKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(certificate).map(|()| ClientCertVerified::assertion())
    }

    verify_signatures!();
}

#[cfg(test)]
mod tests;
