//! Webhook signatures: the `verify` block of an input and the `sign` block of an output.

pub mod parse;
mod sign;
mod verify;

use std::time::SystemTime;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use pipe_api::config::{Fields, Secret};

pub(crate) use sign::Signer;
pub(crate) use verify::Verifier;

const WEBHOOK_ID: &str = "webhook-id";
const WEBHOOK_TIMESTAMP: &str = "webhook-timestamp";
const WEBHOOK_SIGNATURE: &str = "webhook-signature";

fn declare_secrets(fields: &mut Fields<'_>, help: &'static str) -> Vec<Secret> {
    let secrets: Vec<Secret> = fields.required("secret", help);
    if secrets.is_empty() || secrets.iter().any(|secret| secret.expose().trim().is_empty()) {
        fields.invalid("secret", "`secret` may not be empty: anybody could sign with it");
    }
    secrets
}

/// Standard Webhooks keys are base64, usually after `whsec_`.
fn standard_webhooks_keys(fields: &mut Fields<'_>, secrets: &[Secret]) -> Vec<hmac::Key> {
    let mut keys = Vec::new();
    for secret in secrets {
        let encoded = secret.expose().strip_prefix("whsec_").unwrap_or(secret.expose());
        fields.mask(encoded);
        match STANDARD_PAD_INDIFFERENT.decode(encoded) {
            Ok(key) if !key.is_empty() => keys.push(hmac::Key::new(hmac::HMAC_SHA256, &key)),
            _ => fields.invalid("secret", "a Standard Webhooks secret is `whsec_` followed by base64"),
        }
    }
    keys
}

/// Every scheme signs some text of its own followed by the body.
fn signature_of(key: &hmac::Key, preamble: &str, body: &[u8]) -> hmac::Tag {
    let mut context = hmac::Context::with_key(key);
    context.update(preamble.as_bytes());
    context.update(body);
    context.sign()
}

fn unix_now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
