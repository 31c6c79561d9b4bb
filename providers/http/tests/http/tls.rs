//! TLS, mutual TLS and HTTP/2, in both directions.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::future::join_all;
use http::Version;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use pipe_testharness::{Identity, TestCa};
use reqwest::{Certificate, Client};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::support::*;

pub fn block(name: &str, identity: Option<&Identity>, ca: Option<&TestCa>) -> String {
    let identity =
        identity.map(|own| format!("tls_client_cert = {:?}\ntls_client_key = {:?}", own.cert_path, own.key_pem));
    let ca = ca.map(|ca| format!("tls_client_cacert = {:?}", ca.cert_path));
    format!("{name} {{\n{}\n{}\n}}", identity.unwrap_or_default(), ca.unwrap_or_default())
}

pub fn client(ca: &TestCa, identity: Option<&Identity>) -> reqwest::ClientBuilder {
    let builder = Client::builder().no_proxy().tls_certs_only([Certificate::from_pem(ca.cert_pem.as_bytes()).unwrap()]);
    identity.into_iter().fold(builder, |builder, own| {
        builder.identity(reqwest::Identity::from_pem(format!("{}{}", own.cert_pem, own.key_pem).as_bytes()).unwrap())
    })
}

pub async fn post(client: &Client, relay: &Relay) -> reqwest::Result<reqwest::Response> {
    client.post(format!("https://localhost:{}/", relay.port)).body("x").send().await
}

/// A destination with TLS, which notes the version of each request.
pub struct SecureSink {
    pub port: u16,
    pub versions: Arc<Mutex<Vec<Version>>>,
    connections: Arc<Mutex<JoinSet<()>>>,
}

impl SecureSink {
    pub async fn start(ca: &TestCa, protocol: &str, is_mutual: bool) -> Self {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate(&ca.cert_pem)).unwrap();
        let verifier = match is_mutual {
            true => WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap(),
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let own = ca.issue("server", &["localhost"]);
        let key = PrivateKeyDer::from_pem_slice(own.key_pem.as_bytes()).unwrap();
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let mut config = builder
            .with_client_cert_verifier(verifier)
            .with_single_cert(vec![certificate(&own.cert_pem)], key)
            .unwrap();
        config.alpn_protocols = vec![protocol.into()];

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let sink =
            Self { port: listener.local_addr().unwrap().port(), versions: Arc::default(), connections: Arc::default() };
        let (acceptor, versions, connections) =
            (TlsAcceptor::from(Arc::new(config)), sink.versions.clone(), sink.connections.clone());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                connections.lock().spawn(Self::serve(acceptor.accept(stream), versions.clone()));
            }
        });
        sink
    }

    async fn serve(handshake: tokio_rustls::Accept<tokio::net::TcpStream>, versions: Arc<Mutex<Vec<Version>>>) {
        let Ok(stream) = handshake.await else { return };
        let service = hyper::service::service_fn(|request: http::Request<hyper::body::Incoming>| {
            versions.lock().push(request.version());
            async { Ok::<_, Infallible>(http::Response::new("ok".to_owned())) }
        });
        let _ = auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await;
    }

    pub fn url(&self) -> String {
        format!("https://localhost:{}/", self.port)
    }
}

#[tokio::test]
async fn an_input_speaks_both_versions_over_tls() {
    let ca = TestCa::generate();
    let (relay, sink) = input(&block("tls_config", Some(&ca.server()), None)).with_sink().await;

    for (builder, version) in [(client(&ca, None), Version::HTTP_2), (client(&ca, None).http1_only(), Version::HTTP_11)]
    {
        let response = post(&builder.build().unwrap(), &relay).await.unwrap();
        assert_eq!((response.status().as_u16(), response.version()), (200, version));
    }
    assert!(relay.post("plain").send().await.is_err());
    assert_eq!(sink.requests().len(), 2);
}

#[tokio::test]
async fn an_input_admits_only_callers_of_its_authority() {
    let (ca, other) = (TestCa::generate(), TestCa::generate());
    let (relay, sink) = input(&block("auth_mtls", Some(&ca.server()), Some(&ca))).with_sink().await;

    for stranger in [None, Some(&other.client())] {
        assert!(post(&client(&ca, stranger).build().unwrap(), &relay).await.is_err());
    }
    assert_eq!(post(&client(&ca, Some(&ca.client())).build().unwrap(), &relay).await.unwrap().status(), 200);
    assert_eq!(sink.requests().len(), 1);
}

#[tokio::test]
async fn an_output_shares_one_http2_connection_and_replaces_it_when_it_is_cut() {
    let ca = TestCa::generate();
    let sink = SecureSink::start(&ca, "h2", false).await;
    let relay = Blocks { pipe: ONE_ATTEMPT, ..output(&block("tls_config", None, Some(&ca))) }.start(&sink.url()).await;

    for connections in [1, 2] {
        assert_eq!(join_all((0..20).map(|_| relay.send("x"))).await, [200; 20]);
        assert_eq!(sink.connections.lock().len(), connections);
        sink.connections.lock().abort_all();
    }
    assert_eq!(*sink.versions.lock(), [Version::HTTP_2; 40]);
}

#[tokio::test]
async fn an_output_shows_its_certificate_and_checks_the_servers() {
    let (ca, other) = (TestCa::generate(), TestCa::generate());
    let sink = SecureSink::start(&ca, "http/1.1", true).await;
    let send =
        async |fields: &str, url: &str| Blocks { pipe: ONE_ATTEMPT, ..output(fields) }.start(url).await.send("x").await;
    let right = block("auth_mtls", Some(&ca.client()), Some(&ca));

    assert_eq!(send(&block("tls_config", None, Some(&ca)), &sink.url()).await, 503, "no certificate");
    assert_eq!(
        send(&block("auth_mtls", Some(&ca.client()), Some(&other)), &sink.url()).await,
        503,
        "another authority"
    );
    assert_eq!(send(&right, &sink.url().replace("localhost", "127.0.0.1")).await, 503, "another name");
    assert_eq!(send(&right, &sink.url()).await, 200);
    assert_eq!(*sink.versions.lock(), [Version::HTTP_11]);
}

#[tokio::test]
async fn an_output_trusts_the_systems_authorities_by_default() {
    let ca = TestCa::generate();
    let sink = SecureSink::start(&ca, "h2", false).await;
    let blocks = Blocks { pipe: ONE_ATTEMPT, ..Blocks::default() };

    assert_eq!(blocks.start(&sink.url()).await.send("x").await, 503);
    assert_eq!(
        blocks.start_with(&sink.url(), |setup| setup.env("SSL_CERT_FILE", &ca.cert_path)).await.send("x").await,
        200
    );
}
