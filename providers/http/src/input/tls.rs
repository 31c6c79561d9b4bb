//! A listener's own certificate, and the check of its callers'.

use std::sync::Arc;

use pipe_api::Error;
use pipe_api::config::Fields;
use pipe_api::security::{Tls, certificates, cryptography, mismatched_key, private_key};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use tokio_rustls::TlsAcceptor;

#[derive(Clone)]
pub struct ServerTls {
    pub acceptor: TlsAcceptor,
    chain: Vec<CertificateDer<'static>>,
    /// Empty when callers need no certificate.
    authorities: Arc<[CertificateDer<'static>]>,
    verifier: Arc<dyn ClientCertVerifier>,
}

impl PartialEq for ServerTls {
    fn eq(&self, other: &Self) -> bool {
        self.chain == other.chain && self.authorities == other.authorities
    }
}

/// What a connection's handshake established.
pub struct Handshake {
    authorities: Arc<[CertificateDer<'static>]>,
    caller_chain: Vec<CertificateDer<'static>>,
}

impl ServerTls {
    pub fn declare(fields: &mut Fields<'_>) -> Option<Self> {
        let tls = crate::tls::Declared::declare(fields);
        if tls.wants_https == Some(true) && tls.blocks.is_none() {
            fields.invalid("protocol", "`https` needs a `tls_config` block with the listener's certificate and key");
        }
        if tls.wants_https == Some(false) && tls.blocks.is_some() {
            fields.invalid("protocol", "a listener with TLS speaks `https`; write that, or remove `protocol`");
        }
        Self::new(tls.blocks.as_ref()?).map_err(|error| tls.report(fields, error)).ok()
    }

    fn new(tls: &Tls) -> Result<Self, Error> {
        let Some((chain, key)) = &tls.identity else {
            return Err(Error::permanent("a listener needs its own `tls_client_cert` and `tls_client_key`"));
        };
        let (authorities, verifier) = match &tls.authorities {
            Some(pem) => {
                let verifier = WebPkiClientVerifier::builder_with_provider(tls.roots()?, cryptography()).build();
                let unusable =
                    |error| Error::permanent("`tls_client_cacert` holds no usable authority").because(&error);
                (certificates(pem)?, verifier.map_err(unusable)?)
            }
            None if tls.mutual => {
                return Err(Error::permanent("`auth_mtls` needs `tls_client_cacert`, which vouches for callers"));
            }
            None => (Vec::new(), WebPkiClientVerifier::no_client_auth()),
        };
        let chain = certificates(chain)?;
        let mut config = ServerConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()
            .map_err(Error::permanent)?
            .with_client_cert_verifier(verifier.clone())
            .with_single_cert(chain.clone(), private_key(key)?)
            .map_err(mismatched_key)?;
        config.alpn_protocols = crate::tls::protocols();
        Ok(Self { acceptor: Arc::new(config).into(), chain, authorities: authorities.into(), verifier })
    }

    pub fn handshake(&self, connection: &rustls::ServerConnection) -> Handshake {
        let caller_chain = connection.peer_certificates().unwrap_or_default().to_vec();
        Handshake { authorities: self.authorities.clone(), caller_chain }
    }

    /// A connection outlives reloads, so it may have been made under other authorities than these.
    pub fn trusts(&self, handshake: &Handshake) -> bool {
        self.authorities.is_empty()
            || self.authorities == handshake.authorities
            || handshake.caller_chain.split_first().is_some_and(|(certificate, intermediates)| {
                self.verifier.verify_client_cert(certificate, intermediates, UnixTime::now()).is_ok()
            })
    }
}
