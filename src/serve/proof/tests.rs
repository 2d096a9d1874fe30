use rcgen::{PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384, PKCS_ED25519};
use rustls::pki_types::PrivateKeyDer;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::*;
use crate::serve::tls::provider;

/// Shows a new certificate for the key `shown`, and signs with `held`.
fn proof(shown: &rcgen::KeyPair, held: &rcgen::KeyPair) -> Proof {
    let name = format!("name-{}", fastrand::u32(..));
    let certificate = rcgen::CertificateParams::new([name]).unwrap().self_signed(shown).unwrap();
    let key = PrivateKeyDer::try_from(held.serialize_der()).unwrap();
    let key = provider().key_provider.load_private_key(key).unwrap();
    Proof::new(&CertifiedKey::new(vec![certificate.der().clone()], key).into(), provider()).unwrap()
}

/// Whether the standby accepts the leader, and whether the leader accepts the standby.
async fn meet(standby: &Proof, leader: &Proof) -> (bool, bool) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let accept = TlsAcceptor::from(leader.as_leader()).accept(listener.accept().await.unwrap().0);
    let (standby, leader) = tokio::join!(standby.as_standby(socket), accept);
    (standby.is_ok(), leader.is_ok())
}

#[tokio::test]
async fn only_the_same_key_is_accepted_whatever_its_certificate() {
    for algorithm in [&PKCS_ECDSA_P256_SHA256, &PKCS_ECDSA_P384_SHA384, &PKCS_ED25519] {
        let [key, other] = [(); 2].map(|()| rcgen::KeyPair::generate_for(algorithm).unwrap());
        let (ours, reissued) = (proof(&key, &key), proof(&key, &key));
        assert_eq!(ours.name, reissued.name);
        assert_eq!(meet(&ours, &reissued).await, (true, true));

        // A certificate is public, so showing ours proves nothing.
        for stranger in [proof(&other, &other), proof(&key, &other)] {
            assert!(!meet(&ours, &stranger).await.0);
            assert!(!meet(&stranger, &ours).await.1);
        }
    }
}
