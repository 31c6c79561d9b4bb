//! Parsers of signature headers. They are pure, and give `None` for a malformed header.

use base64::prelude::{BASE64_STANDARD, Engine};

/// What a request's headers say about its body.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    /// The text that was signed ahead of the body.
    pub preamble: String,
    /// When it was signed, in Unix seconds.
    pub timestamp: Option<u64>,
    /// Never empty. One that matches is enough.
    pub signatures: Vec<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Hex,
    Base64,
}

impl Encoding {
    fn decode(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Hex => hex::decode(text).ok(),
            Self::Base64 => BASE64_STANDARD.decode(text).ok(),
        }
    }
}

/// A signature of the body alone, as GitHub (`sha256=<hex>`) and Shopify (`<base64>`) send it.
pub fn plain(header: &str, prefix: &str, encoding: Encoding) -> Option<Claim> {
    let signature = encoding.decode(header.strip_prefix(prefix)?)?;
    Some(Claim { signatures: vec![signature], ..Claim::default() })
}

/// `t=<unix>,v1=<hex>`, with any number of `v1`.
pub fn stripe(header: &str) -> Option<Claim> {
    let values = |key| header.split(',').filter_map(move |item| item.trim().strip_prefix(key));
    let timestamp = values("t=").next()?;
    timed(format!("{timestamp}."), timestamp, values("v1=").filter_map(|text| Encoding::Hex.decode(text)))
}

/// `v0=<hex>`.
pub fn slack(header: &str, timestamp: &str) -> Option<Claim> {
    timed(format!("v0:{timestamp}:"), timestamp, plain(header, "v0=", Encoding::Hex)?.signatures)
}

/// Any number of `v1,<base64>`, with spaces between.
pub fn standard_webhooks(header: &str, id: &str, timestamp: &str) -> Option<Claim> {
    let signatures = header.split(' ').filter_map(|item| Encoding::Base64.decode(item.strip_prefix("v1,")?));
    timed(format!("{id}.{timestamp}."), timestamp, signatures)
}

fn timed(preamble: String, timestamp: &str, signatures: impl IntoIterator<Item = Vec<u8>>) -> Option<Claim> {
    let signatures: Vec<_> = signatures.into_iter().collect();
    let timestamp = Some(timestamp.parse().ok()?);
    (!signatures.is_empty()).then_some(Claim { preamble, timestamp, signatures })
}
