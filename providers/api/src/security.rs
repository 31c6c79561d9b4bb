//! The security blocks that several providers share.

use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::Error;
use crate::config::{Fields, Pem, Secret};

#[derive(Clone, Debug)]
pub struct BasicAuth {
    pub user: String,
    pub password: Secret,
}

impl BasicAuth {
    pub fn declare(fields: &mut Fields<'_>) -> Option<Self> {
        fields.block("auth_basic", "A user name and password.", |fields| Self {
            user: fields.required("user", "The user name."),
            password: fields.required("password", "The password."),
        })
    }
}

/// Declares `auth_bearer` and gives its token.
pub fn declare_bearer(fields: &mut Fields<'_>) -> Option<Secret> {
    fields.block("auth_bearer", "A bearer token.", |fields| {
        let token: Secret = fields.required("token", "The token.");
        if token.expose().is_empty() {
            fields.invalid("token", "the token is empty; set it, or remove `auth_bearer`");
        }
        token
    })
}

/// The `tls_config` and `auth_mtls` blocks, merged.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// Our own certificate chain and its key.
    pub identity: Option<(Pem, Pem)>,
    /// The authorities that the peer's certificate must come from.
    pub authorities: Option<Pem>,
    /// `auth_mtls` was given.
    pub mutual: bool,
}

impl Tls {
    pub fn declare(fields: &mut Fields<'_>) -> Option<Self> {
        let plain = fields.block("tls_config", "Turns TLS on.", |fields| Self::decode(fields, false));
        let mutual = fields.block("auth_mtls", "Turns mutual TLS on.", |fields| Self::decode(fields, true));
        match (plain, mutual) {
            (Some(plain), Some(mutual)) => Some(Self {
                identity: mutual.identity.or(plain.identity),
                authorities: mutual.authorities.or(plain.authorities),
                mutual: true,
            }),
            (plain, mutual) => plain.or(mutual),
        }
    }

    fn decode(fields: &mut Fields<'_>, mutual: bool) -> Self {
        let certificate = fields.optional::<Pem>("tls_client_cert", "Our own certificate chain.");
        let key = fields.optional::<Pem>("tls_client_key", "Its private key.");
        let authorities = fields.optional::<Pem>("tls_client_cacert", "The authorities that vouch for the peer.");
        for (name, other) in [("tls_client_cert", "tls_client_key"), ("tls_client_key", "tls_client_cert")] {
            if fields.has(name) && !fields.has(other) {
                fields.invalid(name, format!("`{name}` needs `{other}` beside it"));
            }
        }
        for (name, pem) in [("tls_client_cert", &certificate), ("tls_client_cacert", &authorities)] {
            if let Some(Err(error)) = pem.as_ref().map(certificates) {
                fields.invalid(name, error);
            }
        }
        if let Some(Err(error)) = key.as_ref().map(private_key) {
            fields.invalid("tls_client_key", error);
        }
        Self { identity: certificate.zip(key), authorities, mutual }
    }

    /// The configured authorities, else the system's.
    pub fn roots(&self) -> Result<Arc<RootCertStore>, Error> {
        static SYSTEM: LazyLock<Arc<RootCertStore>> =
            LazyLock::new(|| root_store(rustls_native_certs::load_native_certs().certs));
        match &self.authorities {
            Some(pem) => certificates(pem).map(root_store),
            None => Ok(SYSTEM.clone()),
        }
    }

    pub fn client_config(&self) -> Result<ClientConfig, Error> {
        let builder = ClientConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::permanent("cannot set up TLS").because(&error))?
            .with_root_certificates(self.roots()?);
        match self.client_identity()? {
            Some((chain, key)) => {
                builder.with_client_auth_cert(certificates(chain)?, private_key(key)?).map_err(mismatched_key)
            }
            None => Ok(builder.with_no_client_auth()),
        }
    }

    /// What a client presents, which under `auth_mtls` it must have.
    pub fn client_identity(&self) -> Result<Option<&(Pem, Pem)>, Error> {
        match &self.identity {
            None if self.mutual => Err(Error::permanent("`auth_mtls` needs `tls_client_cert` and `tls_client_key`")),
            identity => Ok(identity.as_ref()),
        }
    }
}

pub fn cryptography() -> Arc<CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

pub fn mismatched_key(error: rustls::Error) -> Error {
    Error::permanent("`tls_client_key` does not go with `tls_client_cert`").because(&error)
}

fn root_store(certificates: Vec<CertificateDer<'static>>) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    Arc::new(roots)
}

pub fn certificates(pem: &Pem) -> Result<Vec<CertificateDer<'static>>, Error> {
    CertificateDer::pem_slice_iter(pem.expose().as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| {
            Error::permanent("this holds no certificate; give PEM text with `BEGIN CERTIFICATE`, or its path")
        })
}

pub fn private_key(pem: &Pem) -> Result<PrivateKeyDer<'static>, Error> {
    PrivateKeyDer::from_pem_slice(pem.expose().as_bytes())
        .map_err(|_| Error::permanent("this holds no private key; give an unencrypted PEM key, or its path"))
}
