use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hmac;
use http::{HeaderMap, HeaderName};
use pipe_api::config::Fields;

use super::parse::{self, Claim, Encoding};
use super::{WEBHOOK_ID, WEBHOOK_SIGNATURE, WEBHOOK_TIMESTAMP};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scheme {
    GitHub,
    Stripe,
    Slack,
    Shopify,
    StandardWebhooks,
    Hmac,
}

const SCHEMES: [(&str, Scheme); 6] = [
    ("github", Scheme::GitHub),
    ("stripe", Scheme::Stripe),
    ("slack", Scheme::Slack),
    ("shopify", Scheme::Shopify),
    ("standard_webhooks", Scheme::StandardWebhooks),
    ("hmac", Scheme::Hmac),
];

impl Scheme {
    /// The header that holds the signature.
    fn header(self) -> &'static str {
        match self {
            Self::GitHub => "x-hub-signature-256",
            Self::Stripe => "stripe-signature",
            Self::Slack => "x-slack-signature",
            Self::Shopify => "x-shopify-hmac-sha256",
            Self::StandardWebhooks => WEBHOOK_SIGNATURE,
            Self::Hmac => "x-signature",
        }
    }

    /// Refuses the fields that this scheme would ignore.
    fn check_fields(self, fields: &mut Fields<'_>) {
        for name in ["header", "algorithm", "encoding", "prefix"] {
            if self != Self::Hmac && fields.has(name) {
                fields.invalid(name, format!("this scheme fixes `{name}`; remove it, or use `verify \"hmac\"`"));
            }
        }
        if matches!(self, Self::GitHub | Self::Shopify | Self::Hmac) && fields.has("tolerance") {
            fields.invalid("tolerance", "this scheme signs no timestamp; remove `tolerance`");
        }
    }
}

/// Checks that a request was signed with one of the configured secrets.
#[derive(Clone)]
pub struct Verifier {
    scheme: Scheme,
    keys: Vec<hmac::Key>,
    tolerance: Duration,
    header: HeaderName,
    encoding: Encoding,
    /// What an `hmac` signature may start with.
    prefix: String,
}

impl Verifier {
    pub fn declare(fields: &mut Fields<'_>) -> Option<Self> {
        fields.block_of_kind("verify", &SCHEMES, "Refuses requests without a valid signature.", Self::decode)
    }

    fn decode(scheme: Scheme, fields: &mut Fields<'_>) -> Self {
        let algorithms = [
            ("sha256", ("sha256=", hmac::HMAC_SHA256)),
            ("sha512", ("sha512=", hmac::HMAC_SHA512)),
            ("sha1", ("sha1=", hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY)),
        ];
        let encodings = [("hex", Encoding::Hex), ("base64", Encoding::Base64)];

        let secrets = super::declare_secrets(fields, "The signing secret; any one of a list may match.");
        let tolerance = fields.positive("tolerance", "5m", "How far a signed timestamp may be from now.");
        let header: String = fields.defaulted("header", Scheme::Hmac.header(), "For `hmac`: the signature's header.");
        let (usual_prefix, algorithm) = fields.choice("algorithm", &algorithms, "For `hmac`: the hash function.");
        let encoding = fields.choice("encoding", &encodings, "For `hmac`: how the signature is written.");
        let prefix = fields.optional("prefix", "For `hmac`: text that may come first; by default like `sha256=`.");
        scheme.check_fields(fields);

        let header = if scheme == Scheme::Hmac { &header } else { scheme.header() };
        let header = HeaderName::try_from(header).unwrap_or_else(|_| {
            fields.invalid("header", "expected a header name, such as \"X-Signature\"");
            HeaderName::from_static(scheme.header())
        });
        let keys = match scheme {
            Scheme::StandardWebhooks => super::standard_webhooks_keys(fields, &secrets),
            _ => secrets.iter().map(|secret| hmac::Key::new(algorithm, secret.expose().as_bytes())).collect(),
        };
        Self { scheme, keys, tolerance, header, encoding, prefix: prefix.unwrap_or_else(|| usual_prefix.into()) }
    }

    /// Takes the signature out of `headers`, and checks all that can be checked without the body.
    pub fn take_claim(&self, headers: &mut HeaderMap) -> Result<Claim, String> {
        let text = |name: &str| match headers.get(name) {
            Some(value) => value.to_str().map_err(|_| format!("the `{name}` header is malformed")),
            None => Err(format!("the `{name}` header is missing")),
        };
        let header = text(self.header.as_str())?;
        let claim = match self.scheme {
            Scheme::GitHub => parse::plain(header, "sha256=", Encoding::Hex),
            Scheme::Shopify => parse::plain(header, "", Encoding::Base64),
            Scheme::Hmac => parse::plain(header.strip_prefix(&self.prefix).unwrap_or(header), "", self.encoding),
            Scheme::Stripe => parse::stripe(header),
            Scheme::Slack => parse::slack(header, text("x-slack-request-timestamp")?),
            Scheme::StandardWebhooks => parse::standard_webhooks(header, text(WEBHOOK_ID)?, text(WEBHOOK_TIMESTAMP)?),
        };
        let claim = claim.ok_or_else(|| format!("the `{}` header or its timestamp is malformed", self.header))?;
        if claim.timestamp.is_some_and(|timestamp| !self.is_recent(timestamp)) {
            return Err("the signature's timestamp is too far from the current time".into());
        }
        headers.remove(&self.header);
        if self.scheme == Scheme::GitHub {
            // GitHub sends a SHA-1 signature too, which would replay the body elsewhere just as well.
            headers.remove("x-hub-signature");
        }
        Ok(claim)
    }

    fn is_recent(&self, timestamp: u64) -> bool {
        let now = super::unix_now();
        // Stripe's own libraries refuse only timestamps in the past.
        let distance =
            if self.scheme == Scheme::Stripe { now.saturating_sub(timestamp) } else { now.abs_diff(timestamp) };
        Duration::from_secs(distance) <= self.tolerance
    }

    pub fn accepts(&self, claim: &Claim, body: &[u8]) -> bool {
        self.keys.iter().any(|key| {
            let expected = super::signature_of(key, &claim.preamble, body);
            claim.signatures.iter().any(|given| verify_slices_are_equal(given, expected.as_ref()).is_ok())
        })
    }

    /// The text to echo, when `body` is Slack's check of a new URL.
    pub fn challenge(&self, body: &[u8]) -> Option<String> {
        const KIND: &str = "url_verification";
        if self.scheme != Scheme::Slack || memchr::memmem::find(body, KIND.as_bytes()).is_none() {
            return None;
        }
        let event: serde_json::Value = serde_json::from_slice(body).ok()?;
        event["challenge"].as_str().filter(|_| event["type"] == KIND).map(str::to_owned)
    }
}
