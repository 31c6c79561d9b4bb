//! The TLS settings that both directions share.

use pipe_api::Error;
use pipe_api::config::Fields;
use pipe_api::security::Tls;

pub const HTTP2: &[u8] = b"h2";

/// What a handshake offers, best first.
pub fn protocols() -> Vec<Vec<u8>> {
    vec![HTTP2.to_vec(), b"http/1.1".to_vec()]
}

/// `protocol`, `tls_config` and `auth_mtls`.
pub struct Declared {
    /// What `protocol` says, when it is given.
    pub wants_https: Option<bool>,
    pub blocks: Option<Tls>,
    /// Every file that the blocks name was read, so what they lack was really left out.
    is_whole: bool,
}

impl Declared {
    pub fn declare(fields: &mut Fields<'_>) -> Self {
        let protocol = fields.optional::<String>("protocol", "`http`, or `https`, which a TLS block implies.");
        let wants_https = protocol.and_then(|protocol| match protocol.to_ascii_lowercase().as_str() {
            "http" => Some(false),
            "https" => Some(true),
            _ => {
                fields.invalid("protocol", "expected \"http\" or \"https\"");
                None
            }
        });
        let (errors, files) = (fields.findings().diagnostics.len(), fields.findings().files.len());
        let blocks = Tls::declare(fields);
        let findings = fields.findings();
        let is_whole =
            findings.diagnostics.len() == errors && findings.files[files..].iter().all(|(path, _)| path.is_file());
        Self { wants_https, blocks, is_whole }
    }

    /// Reports what is wrong with the blocks, unless it follows from a file that could not be read.
    pub fn report(&self, fields: &mut Fields<'_>, error: Error) {
        if self.is_whole {
            fields.invalid(if fields.has("auth_mtls") { "auth_mtls" } else { "tls_config" }, error);
        }
    }
}
