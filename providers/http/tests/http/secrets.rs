use base64::prelude::{BASE64_STANDARD, Engine};
use pipe_testharness::{Answer, Sink, TestCa, free_port};

use crate::support::*;
use crate::tls::{SecureSink, block};

/// Every secret below holds this.
const MARK: &str = "s3cr3t";
const SIGNING_KEY: &str = "s3cr3tAAs3cr3tAA";

/// Sends a good, a forged and an unauthenticated request, and gives all that the gateway showed.
async fn shown(output: &str, url: &str) -> String {
    let blocks = Blocks {
        input: "auth_bearer { token = \"in-s3cr3t\" }\nverify \"hmac\" { secret = \"verify-s3cr3t\" }",
        output: &format!(
            "{output}\nheaders = {{ X-Api-Key = \"header-s3cr3t\" }}\nsign \"standard_webhooks\" {{ secret = \"whsec_{SIGNING_KEY}\" }}"
        ),
        pipe: &format!("retry {{ attempts = 2 }}\n{PRINT_ERROR}"),
        ..Blocks::default()
    };
    let mut relay = blocks.start_with(url, |setup| setup.args(["--log-level", "trace"])).await;
    let http2 = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap();
    let signature = hex::encode(hmac_sha256("verify-s3cr3t", "x"));

    let mut shown = String::new();
    for client in [&relay.client, &http2] {
        for (token, body, is_let_in) in
            [("in-s3cr3t", "x", true), ("in-s3cr3t", "y", false), ("in-s3cr3t!", "x", false)]
        {
            let response =
                answer(client.post(relay.url("/")).bearer_auth(token).header("x-signature", &signature).body(body))
                    .await;
            assert_eq!(response.status().is_success(), is_let_in);
            shown += &format!("{:?}", response.headers());
            shown += &response.text().await.unwrap();
        }
    }
    for page in ["/metrics", "/ready", "/"] {
        shown += &relay.gateway.admin(page).await;
    }
    drop(http2);
    assert_eq!(relay.gateway.stop().await, Some(0));
    shown + &relay.gateway.logs() + &relay.gateway.stdout() + &relay.gateway.statsd().lines().join("\n")
}

#[track_caller]
fn assert_hidden(shown: &str, expected: &str) {
    let basic = BASE64_STANDARD.encode("ann:password-s3cr3t");
    let leak = shown.lines().find(|line| line.contains(MARK) || line.contains(&basic));
    assert_eq!(leak, None);
    assert!(shown.contains(expected), "{expected:?} is not in {shown}");
}

/// Refuses each request, and quotes all of it.
async fn echoing_sink() -> Sink {
    Sink::scripted(
        |request| async move { Answer::status(500).body(format!("echo {} {:?}", request.path, request.headers)) },
    )
    .await
}

#[tokio::test]
async fn a_destination_that_echoes_its_request_shows_no_secret() {
    let sink = echoing_sink().await;
    let url = sink.url("/?key=query-s3cr3t");
    assert_hidden(&shown("", &url.replace("//", "//ann:password-s3cr3t@")).await, "echo");
    assert_hidden(&shown("auth_basic {\nuser = \"ann\"\npassword = \"password-s3cr3t\"\n}", &url).await, "echo");
}

#[tokio::test]
async fn an_unreachable_destination_shows_no_part_of_its_url() {
    let url = format!("http://127.0.0.1:{}/hooks/path-s3cr3t?key=query-s3cr3t", free_port());
    assert_hidden(&shown(r#"auth_bearer { token = "out-s3cr3t" }"#, &url).await, "cannot connect");
}

#[tokio::test]
async fn a_failing_token_server_shows_no_secret() {
    let url = echoing_sink().await;
    let fields = format!("token_url = \"{}\"\nclient_id = \"ann\"\nclient_secret = \"password-s3cr3t\"", url.url("/"));
    assert_hidden(&shown(&format!("auth_oauth2 {{\n{fields}\n}}"), &url.url("/")).await, "cannot get a token");
}

#[tokio::test]
async fn tls_and_http2_show_no_secret() {
    let ca = TestCa::generate();
    let (sink, own) = (SecureSink::start(&ca, "h2", true).await, ca.client());
    let shown = shown(&block("auth_mtls", Some(&own), Some(&ca)), &(sink.url() + "path-s3cr3t?key=query-s3cr3t")).await;
    assert_hidden(&shown, "listening");
    assert!(!shown.contains(own.key_pem.lines().nth(1).unwrap()));
    assert_eq!(sink.versions.lock().len(), 2);
}
