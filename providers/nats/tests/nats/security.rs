//! Each way to log in, against a server that demands it.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use nkeys::KeyPair;
use pipe_testharness::{Gateway, Setup, TestCa};
use serde_json::{Value, json};

use crate::support::{CustomServer, block, copy};

const JETSTREAM: &str = "jetstream { store_dir: \".\" }\n";

/// A gateway that sends its standard input to the server, and prints what it reads from there.
fn echo(provider: &str, url: &str, login: &str) -> Setup {
    let field = if provider == "nats" { "subject" } else { "queue" };
    let fields = format!("server = \"{url}\"\n{field} = \"echo\"\n{login}");
    let lines = "input \"stdin\" \"lines\" {}\noutput \"stdout\" \"log\" {}\n";
    let pipes = copy("").replace("source", "lines") + &copy("").replace("copy", "show").replace("destination", "log");
    Gateway::with(block("input", provider, &fields) + &block("output", provider, &fields) + lines + &pipes)
        .args(["--log-level", "trace"])
}

async fn assert_echoes(setup: Setup, secret: &str) {
    let mut gateway = setup.start().await;
    gateway.write_stdin("hello\n").await;
    assert_eq!(gateway.wait_for_lines(1).await, ["hello"]);
    assert_eq!(gateway.stop().await, Some(0));
    assert!(!gateway.logs().contains(secret), "the secret is in the log");
}

async fn assert_refused(setup: Setup) {
    let mut gateway = setup.spawn();
    assert_eq!(gateway.wait().await, Some(1));
    assert!(gateway.logs().contains("refused the login"));
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_password_goes_in_a_block_or_in_the_url() {
    let server =
        CustomServer::start(&format!("{JETSTREAM}authorization {{ user: ada, password: \"s3cret/@\" }}")).await;
    let login = |password| format!("auth_basic {{\nuser = \"ada\"\npassword = \"{password}\"\n}}");
    assert_echoes(echo("nats_queue", &server.url(), &login("s3cret/@")), "s3cret").await;
    assert_echoes(echo("nats", &server.url().replace("//", "//ada:s3cret%2F%40@"), ""), "s3cret").await;
    assert_refused(echo("nats_queue", &server.url(), &login("mistaken"))).await;
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_token_goes_in_a_block_or_in_the_url() {
    let server = CustomServer::start("authorization { token: t0ken-text }").await;
    assert_echoes(echo("nats", &server.url(), "auth_bearer { token = \"t0ken-text\" }"), "t0ken-text").await;
    assert_echoes(echo("nats", &server.url().replace("//", "//t0ken-text@"), ""), "t0ken-text").await;
    assert_refused(echo("nats", &server.url(), "")).await;
}

async fn tls_server(ca: &TestCa, verify: bool) -> CustomServer {
    let identity = ca.server();
    let files =
        format!("cert_file: {:?}, key_file: {:?}, ca_file: {:?}", identity.cert_path, identity.key_path, ca.cert_path);
    CustomServer::start(&format!("{JETSTREAM}tls {{ {files}, verify: {verify}, timeout: 60 }}")).await
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn tls_trusts_only_the_given_authority_and_never_falls_back() {
    let (ca, other) = (TestCa::generate(), TestCa::generate());
    let (server, plain) = (tls_server(&ca, false).await, CustomServer::start("").await);
    let trusting = |ca: &TestCa| format!("tls_config {{ tls_client_cacert = {:?} }}", ca.cert_path);
    assert_echoes(echo("nats_queue", &server.url(), &trusting(&ca)), "PRIVATE KEY").await;

    for (url, ca, cause) in
        [(server.url(), &other, "invalid peer certificate"), (plain.url(), &ca, "cannot set up TLS")]
    {
        let gateway = echo("nats", &url, &trusting(ca)).spawn();
        gateway.wait_for_log(cause).await;
        assert!(!gateway.is_ready().await);
    }
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn mutual_tls_presents_the_certificate() {
    let ca = TestCa::generate();
    let (server, client) = (tls_server(&ca, true).await, ca.client());
    let login = format!(
        "auth_mtls {{\ntls_client_cert = {:?}\ntls_client_key = {:?}\ntls_client_cacert = {:?}\n}}",
        client.cert_path, client.key_path, ca.cert_path
    );
    assert_echoes(echo("nats_queue", &server.url(), &login), "PRIVATE KEY").await;
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, nats: Value) -> String {
    let encode = |value: Value| BASE64_URL_SAFE_NO_PAD.encode(value.to_string());
    let claims = json!({ "iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats });
    let signed = format!("{}.{}", encode(json!({ "typ": "JWT", "alg": "ed25519-nkey" })), encode(claims));
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_credentials_file_logs_in_however_it_was_saved() {
    let (operator, account, user) = (KeyPair::new_operator(), KeyPair::new_account(), KeyPair::new_user());
    let limits = json!({ "subs": -1, "data": -1, "payload": -1, "conn": -1 });
    let operator_jwt = jwt(&operator, &operator, json!({ "type": "operator", "version": 2 }));
    let account_jwt = jwt(&operator, &account, json!({ "type": "account", "version": 2, "limits": limits }));
    let user_jwt = jwt(&account, &user, json!({ "type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1 }));
    let preload = format!("resolver_preload {{ {}: {account_jwt:?} }}", account.public_key());
    let server = CustomServer::start(&format!("operator: {operator_jwt:?}\nresolver: MEMORY\n{preload}")).await;

    let with_seed = |seed: &str| {
        let section = |name, text| format!("-----BEGIN {name}-----\r\n{text}\r\n------END {name}------");
        let file =
            format!("\u{feff}{}\r\n\r\n{}", section("NATS USER JWT", &*user_jwt), section("USER NKEY SEED", seed));
        echo("nats", &server.url(), "credentials = \"user.creds\"").file("user.creds", file)
    };
    let seed = user.seed().unwrap();
    assert_echoes(with_seed(&seed), &seed).await;
    assert_refused(with_seed(&KeyPair::new_user().seed().unwrap())).await;
}
