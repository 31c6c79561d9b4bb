//! Each scheme against a signature that somebody else made.

use base64::prelude::{BASE64_STANDARD, Engine};
use pipe_http::signature::parse::{self, Encoding};
use reqwest::RequestBuilder;

use crate::support::*;

struct Vector {
    scheme: &'static str,
    secret: &'static str,
    /// The signature's header comes first.
    headers: &'static [(&'static str, &'static str)],
    body: &'static str,
    has_timestamp: bool,
}

/// From GitHub's documentation.
const GITHUB: Vector = Vector {
    scheme: "github",
    secret: "It's a Secret to Everybody",
    headers: &[("x-hub-signature-256", "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17")],
    body: "Hello, World!",
    has_timestamp: false,
};

/// Signed by Stripe's Python library, 17.2.0.
const STRIPE: Vector = Vector {
    scheme: "stripe",
    secret: "whsec_fixture",
    headers: &[(
        "stripe-signature",
        "t=1700000000,v1=f398d6addc686cc32f959738f9357f9cb2baf14ce12dba88963025cf8edd7bc6",
    )],
    body: r#"{"id":"evt_1","object":"event","type":"invoice.paid","data":{"object":{"customer_name":"Zoë"}}}"#,
    has_timestamp: true,
};

/// Slack's published example.
const SLACK: Vector = Vector {
    scheme: "slack",
    secret: "8f742231b10e8888abcd99yyyzzz85a5",
    headers: &[
        ("x-slack-signature", "v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503"),
        ("x-slack-request-timestamp", "1531420618"),
    ],
    body: "token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V\
           &channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text=\
           &response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554%2F96rGlfmibIGlgcZRskXaIFfN\
           &trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c",
    has_timestamp: true,
};

/// Signed by Shopify's JavaScript library, 13.1.0.
const SHOPIFY: Vector = Vector {
    scheme: "shopify",
    secret: "shopify-fixture",
    headers: &[("x-shopify-hmac-sha256", "00BVeFD7lmorCOGkJ6TDJRMH/dPEhdc0szJ1HrY9B2M=")],
    body: r#"{"id":820982911946154508,"note":"Zoë"}"#,
    has_timestamp: false,
};

/// The published Standard Webhooks example.
const STANDARD: Vector = Vector {
    scheme: "standard_webhooks",
    secret: "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
    headers: &[
        ("webhook-signature", "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="),
        ("webhook-id", "msg_p5jXN8AQM9LWM0D4loKWxJek"),
        ("webhook-timestamp", "1614265330"),
    ],
    body: r#"{"test": 2432232314}"#,
    has_timestamp: true,
};

/// Test case 2 of RFC 4231.
const HMAC: Vector = Vector {
    scheme: "hmac",
    secret: "Jefe",
    headers: &[("x-signature", "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843")],
    body: "what do ya want for nothing?",
    has_timestamp: false,
};

impl Vector {
    /// The secret comes second in a list, as it would during a rotation.
    fn block(&self, fields: &str) -> String {
        format!("verify \"{}\" {{\nsecret = [\"whsec_b3RoZXI=\", \"{}\"]\n{fields}\n}}", self.scheme, self.secret)
    }

    fn request(&self, relay: &Relay, body: impl Into<reqwest::Body>, left_out: &str) -> RequestBuilder {
        let headers = self.headers.iter().filter(|(name, _)| *name != left_out);
        headers.fold(relay.post(body), |request, (name, value)| request.header(*name, *value))
    }

    async fn check(&self) {
        let (header, _) = self.headers[0];
        let verify = self.block(if self.has_timestamp { r#"tolerance = "99years""# } else { "" });
        let (relay, sink) =
            Blocks { output: &format!("forward_headers = \"{header}\""), ..input(&verify) }.with_sink().await;

        let mut changed = self.body.as_bytes().to_vec();
        changed[3] ^= 1;
        assert!(refusal(self.request(&relay, changed, ""), 401).await.contains("does not match"));
        for (name, _) in self.headers {
            assert!(refusal(self.request(&relay, self.body, name), 401).await.contains(name));
        }
        refusal(self.request(&relay, self.body, header).header(header, ""), 401).await;
        if self.has_timestamp {
            let strict = input(&self.block("")).start(&sink.url("/")).await;
            assert!(refusal(self.request(&strict, self.body, ""), 401).await.contains("timestamp"));
        }
        assert!(sink.requests().is_empty());

        assert_eq!(status(self.request(&relay, self.body, "")).await, 200);
        assert_eq!(sink.requests()[0].text(), self.body);
        assert_eq!(sink.requests()[0].header(header), None);
    }
}

#[tokio::test]
async fn github() {
    GITHUB.check().await;
}

#[tokio::test]
async fn stripe() {
    STRIPE.check().await;
}

#[tokio::test]
async fn slack() {
    SLACK.check().await;
}

#[tokio::test]
async fn shopify() {
    SHOPIFY.check().await;
}

#[tokio::test]
async fn standard_webhooks() {
    STANDARD.check().await;
}

#[tokio::test]
async fn plain_hmac() {
    HMAC.check().await;
}

#[tokio::test]
async fn plain_hmac_takes_a_header_algorithm_encoding_and_prefix() {
    let fields = "header = \"X-Mac\"\nalgorithm = \"sha1\"\nencoding = \"base64\"\nprefix = \"mac \"";
    let (relay, _sink) = input(&HMAC.block(fields)).with_sink().await;
    // Test case 2 of RFC 2202.
    let signature = BASE64_STANDARD.encode(hex::decode("effcdf6ae5eb2fa2d27416d5f184df9c259a7c79").unwrap());
    assert_eq!(status(relay.post(HMAC.body).header("x-mac", format!("mac {signature}"))).await, 200);
}

#[tokio::test]
async fn a_gzip_body_is_signed_as_it_is_sent() {
    let (relay, sink) = input(&HMAC.block("")).with_sink().await;
    let packed = gzip(b"packed");
    let signature = format!("sha256={}", hex::encode(hmac_sha256(HMAC.secret, &packed)));
    assert_eq!(
        status(relay.post(packed).header("content-encoding", "gzip").header("x-signature", signature)).await,
        200
    );
    assert_eq!(sink.requests()[0].text(), "packed");
}

#[tokio::test]
async fn slacks_challenge_is_answered_only_when_signed_just_now() {
    let (relay, sink) = input(&SLACK.block("")).with_sink().await;
    let body = r#"{"type": "url_verification", "challenge": "3eZbrw1a"}"#;
    let signed_at = |time: u64| {
        let signature = hex::encode(hmac_sha256(SLACK.secret, format!("v0:{time}:{body}")));
        relay
            .post(body)
            .header("x-slack-request-timestamp", time)
            .header("x-slack-signature", format!("v0={signature}"))
    };

    refusal(relay.post(body), 401).await;
    refusal(signed_at(unix_now() + 900), 401).await;
    refusal(signed_at(u64::MAX), 401).await;
    assert_eq!(answer(signed_at(unix_now())).await.text().await.unwrap(), "3eZbrw1a");
    assert!(sink.requests().is_empty());
}

#[tokio::test]
async fn an_output_signs_with_each_of_its_secrets() {
    let (relay, sink) = output(&STANDARD.block("").replace("verify", "sign")).with_sink().await;
    assert_eq!(relay.send("news").await, 200);

    let sent = &sink.requests()[0];
    let (id, time) = (sent.header("webhook-id").unwrap(), sent.header("webhook-timestamp").unwrap());
    let sign =
        |key| BASE64_STANDARD.encode(hmac_sha256(BASE64_STANDARD.decode(key).unwrap(), format!("{id}.{time}.news")));
    let expected = format!("v1,{} v1,{}", sign("b3RoZXI="), sign(&STANDARD.secret["whsec_".len()..]));
    assert_eq!(sent.header("webhook-signature"), Some(&*expected));
    assert_eq!(sent.header("idempotency-key"), Some(id));
    assert!(unix_now().abs_diff(time.parse().unwrap()) < 300);
}

#[test]
fn parsers_pass_over_other_versions_and_refuse_the_malformed() {
    let claim = parse::stripe("v0=ff, t=12,v1=zz,v1=0a,v1=0b").unwrap();
    assert_eq!((&*claim.preamble, claim.timestamp, claim.signatures), ("12.", Some(12), vec![vec![10], vec![11]]));
    assert_eq!(parse::standard_webhooks("v1a,AA==  v1,AQ==", "id", "5").unwrap().signatures, [[1]]);

    for header in ["", "t=12", "v1=0a", "t=,v1=0a", "t=-1,v1=0a", "t=99999999999999999999,v1=0a", "t=1,v0=0a"] {
        assert_eq!(parse::stripe(header), None, "{header}");
    }
    assert_eq!(parse::slack("v1=0a", "5"), None);
    assert_eq!(parse::plain("sha256=é", "sha256=", Encoding::Hex), None);
}
