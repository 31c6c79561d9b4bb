//! Opening a stream to a destination: directly or through a proxy, plain or with TLS.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Uri;
use http::uri::Scheme;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use pipe_api::security::Tls;
use pipe_api::{Error, ErrorKind};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tower_service::Service;

use crate::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

/// How glibc, musl and macOS say that a name has no address, as opposed to a resolver that is silent.
/// The standard library keeps only the text of a failed lookup.
const NO_SUCH_HOST: [&str; 5] = [
    "Name or service not known",
    "No address associated with",
    "Name does not resolve",
    "Name has no usable address",
    "nodename nor servname provided",
];

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

pub fn is_https(uri: &Uri) -> bool {
    uri.scheme() == Some(&Scheme::HTTPS)
}

pub struct Dialer {
    destination: Handshaker,
    proxy: Arc<Handshaker>,
}

impl Dialer {
    pub fn new(tls: Tls) -> Self {
        let proxy = Arc::new(Handshaker::new(Tls::default(), Vec::new()));
        Self { destination: Handshaker::new(tls, tls::protocols()), proxy }
    }

    /// Gives the stream, and whether the two sides agreed on HTTP/2.
    pub async fn dial(&self, origin: &Uri, proxy: Option<&Intercept>) -> Result<(Stream, bool), Error> {
        let stream = match proxy {
            Some(proxy) => self.through(proxy, origin).await?,
            None => connect(origin).await?,
        };
        self.destination.secure(stream, origin).await
    }

    async fn through(&self, proxy: &Intercept, origin: &Uri) -> Result<Stream, Error> {
        let failed = |error: &dyn std::error::Error| {
            Error::outage("cannot go through the proxy that HTTP_PROXY, HTTPS_PROXY or ALL_PROXY names").because(error)
        };
        if !matches!(proxy.uri().scheme_str(), Some("http" | "https")) {
            return Err(failed(&Error::transient("SOCKS is not supported; add the host to NO_PROXY")));
        }
        let mut to_proxy = ToProxy(self.proxy.clone());
        if !is_https(origin) {
            return to_proxy.call(proxy.uri().clone()).await.map(TokioIo::into_inner).map_err(|error| failed(&error));
        }
        let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
        if let Some(credentials) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(credentials.clone());
        }
        tunnel.call(origin.clone()).await.map(TokioIo::into_inner).map_err(|error| failed(&error))
    }
}

async fn connect(uri: &Uri) -> Result<Stream, Error> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(TCP_KEEPALIVE));
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let stream = connector.call(uri.clone()).await.map_err(|error| cannot_connect(&error))?;
    Ok(Box::new(stream.into_inner()))
}

pub fn cannot_connect(cause: &dyn std::error::Error) -> Error {
    let error = Error::outage("cannot connect").because(cause);
    let text = error.to_string();
    if NO_SUCH_HOST.iter().any(|words| text.contains(words)) { error.with_kind(ErrorKind::Missing) } else { error }
}

/// Makes TLS handshakes. Reading the system's authorities is slow, so it waits for the first one.
struct Handshaker {
    tls: Tls,
    protocols: Vec<Vec<u8>>,
    connector: OnceCell<TlsConnector>,
}

impl Handshaker {
    fn new(tls: Tls, protocols: Vec<Vec<u8>>) -> Self {
        Self { tls, protocols, connector: OnceCell::new() }
    }

    /// Adds TLS when `uri` asks for it.
    async fn secure(&self, stream: Stream, uri: &Uri) -> Result<(Stream, bool), Error> {
        if !is_https(uri) {
            return Ok((stream, false));
        }
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let name =
            ServerName::try_from(host).map_err(|_| Error::permanent("no certificate can name the URL's host"))?;
        let stream = self.connector.get_or_try_init(|| self.load()).await?.connect(name, stream).await;
        let stream = stream.map_err(|error| {
            Error::outage(format!("the TLS handshake failed: {error}; check `tls_config` and the certificate"))
        })?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(tls::HTTP2);
        Ok((Box::new(stream), is_http2))
    }

    async fn load(&self) -> Result<TlsConnector, Error> {
        let tls = self.tls.clone();
        let mut config = tokio::task::spawn_blocking(move || tls.client_config()).await.map_err(Error::transient)??;
        config.alpn_protocols = self.protocols.clone();
        Ok(Arc::new(config).into())
    }
}

/// Connects to a proxy, in the shape that [`Tunnel`] asks for.
struct ToProxy(Arc<Handshaker>);

impl Service<Uri> for ToProxy {
    type Response = TokioIo<Stream>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, proxy: Uri) -> Self::Future {
        let handshaker = self.0.clone();
        Box::pin(async move { Ok(TokioIo::new(handshaker.secure(connect(&proxy).await?, &proxy).await?.0)) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_name_is_missing_and_a_silent_resolver_is_an_outage() {
        let kind = |detail| {
            cannot_connect(&std::io::Error::other(format!("failed to lookup address information: {detail}"))).kind()
        };
        assert_eq!(kind("Name or service not known"), ErrorKind::Missing);
        assert_eq!(kind("Temporary failure in name resolution"), ErrorKind::Outage);
    }
}
