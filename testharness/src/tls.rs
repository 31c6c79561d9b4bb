use std::fs;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::unique;

/// A certificate and its key, as PEM text and as files that last as long as their [`TestCa`].
#[derive(Clone)]
pub struct Identity {
    pub cert_pem: String,
    pub key_pem: String,
    pub cert_path: PathBuf,
    pub key_path: PathBuf,
}

/// A fresh certificate authority. Make a second one for certificates that must not be trusted.
pub struct TestCa {
    pub cert_pem: String,
    pub cert_path: PathBuf,
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl TestCa {
    pub fn generate() -> Self {
        let mut params = params(&unique("test-ca"), &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, new_key()).expect("the authority signs itself");
        let folder = TempDir::new().expect("a temporary folder");
        Self { cert_pem: issuer.pem(), cert_path: save(&folder, &issuer.pem()), issuer, folder }
    }

    /// For a server on `localhost` and `127.0.0.1`.
    pub fn server(&self) -> Identity {
        self.issue("server", &["localhost", "127.0.0.1"])
    }

    pub fn client(&self) -> Identity {
        self.issue("client", &["client"])
    }

    pub fn issue(&self, common_name: &str, hosts: &[&str]) -> Identity {
        let key = new_key();
        let cert = params(common_name, hosts).signed_by(&key, &self.issuer).expect("the authority signs");
        let (cert_pem, key_pem) = (cert.pem(), key.serialize_pem());
        Identity { cert_path: save(&self.folder, &cert_pem), key_path: save(&self.folder, &key_pem), cert_pem, key_pem }
    }
}

fn params(common_name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
    let mut params = CertificateParams::new(hosts).expect("valid host names");
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

fn new_key() -> KeyPair {
    KeyPair::generate().expect("a key is generated")
}

fn save(folder: &TempDir, pem: &str) -> PathBuf {
    let path = folder.path().join(unique("tls")).with_extension("pem");
    fs::write(&path, pem).expect("the file is written");
    path
}
