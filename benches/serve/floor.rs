//! The least that a webhook on the same stack can do: read the uid, and allow.

use std::sync::Arc;

use axum::{Json, Router, extract::DefaultBodyLimit, routing::post};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{io::BufReader, net::TcpListener};

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Deserialize)]
struct Request {
    uid: String,
}

async fn allow(Json(review): Json<Review>) -> Json<Value> {
    let response = json!({"uid": review.request.uid, "allowed": true});
    Json(json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": response,
    }))
}

pub fn serve(port: u16) {
    let cert = CertificateDer::from_pem_file("tls.crt").unwrap();
    let key = PrivateKeyDer::from_pem_file("tls.key").unwrap();
    let mut config = rustls::ServerConfig::builder_with_provider(crate::provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![cert], key)
        .unwrap();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let routes = TowerToHyperService::new(
        Router::new().route("/validate", post(allow)).layer(DefaultBodyLimit::disable()),
    );
    let accept = async move {
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        while let Ok((stream, _)) = listener.accept().await {
            let acceptor = acceptor.clone();
            let routes = routes.clone();
            tokio::spawn(async move {
                stream.set_nodelay(true)?;
                // The same socket buffer as loopguard's, or the floor would be higher than it is.
                let stream = acceptor.accept(BufReader::with_capacity(32 * 1024, stream)).await?;
                auto::Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(stream), routes)
                    .await
            });
        }
    };
    std::thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(accept)).join().unwrap();
}
