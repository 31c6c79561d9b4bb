use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderValue};
use pipe_api::config::Fields;

use super::{WEBHOOK_ID, WEBHOOK_SIGNATURE, WEBHOOK_TIMESTAMP};

/// Signs requests as the Standard Webhooks specification says.
#[derive(Clone)]
pub struct Signer {
    keys: Vec<hmac::Key>,
}

impl Signer {
    pub fn declare(fields: &mut Fields<'_>) -> Option<Self> {
        fields.block_of_kind("sign", &[("standard_webhooks", ())], "Signs each request.", |(), fields| {
            let secrets = super::declare_secrets(fields, "The signing secret; each of a list adds a signature.");
            Self { keys: super::standard_webhooks_keys(fields, &secrets) }
        })
    }

    /// `id` names the message, unless `headers` has a `webhook-id` already.
    pub fn sign(&self, headers: &mut HeaderMap, id: HeaderValue, body: &[u8]) {
        let timestamp = super::unix_now();
        let id = headers.entry(WEBHOOK_ID).or_insert(id);
        let preamble = format!("{}.{timestamp}.", String::from_utf8_lossy(id.as_bytes()));
        let sign = |key| format!("v1,{}", BASE64_STANDARD.encode(super::signature_of(key, &preamble, body)));
        let signatures = self.keys.iter().map(sign).collect::<Vec<_>>().join(" ");
        headers.insert(WEBHOOK_TIMESTAMP, timestamp.into());
        headers.insert(WEBHOOK_SIGNATURE, signatures.try_into().expect("base64 is header text"));
    }
}
