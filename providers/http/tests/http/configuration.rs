//! What is refused at load.

use pipe_testharness::{Finished, TestCa, pipe};

use crate::support::*;
use crate::tls::block;

const URL: &str = "http://127.0.0.1:1/";

async fn validate(config: &str, flags: &[&str]) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("pipe.hcl"), config).unwrap();
    pipe([&["validate", folder.path().to_str().unwrap()], flags].concat()).await
}

async fn assert_refused(config: &str, reason: &str) {
    let Finished { code, stdout, stderr } = validate(config, &[]).await;
    let report = stdout + &stderr;
    assert!(code == Some(2) && report.contains(reason), "{reason:?} should be said of {config}\n{report}");
}

#[tokio::test]
async fn bad_inputs() {
    let ca = TestCa::generate();
    let mismatched = pipe_testharness::Identity { key_pem: ca.client().key_pem, ..ca.server() };
    for (fields, reason) in [
        (r#"path = "hooks""#, "starts with `/`"),
        (r#"path = "/{*rest}/more""#, "bad `path`"),
        (r#"method = "GET POST""#, "expected a method"),
        (r#"protocol = "https""#, "needs a `tls_config`"),
        (r#"verify "github" { secret = "" }"#, "may not be empty"),
        (r#"verify "github" { secret = [] }"#, "may not be empty"),
        (r#"verify "githib" { secret = "a" }"#, "did you mean `github`"),
        (r#"verify "standard_webhooks" { secret = "whsec_!" }"#, "base64"),
        ("verify \"github\" {\nsecret = \"a\"\ntolerance = \"1m\"\n}", "signs no timestamp"),
        ("verify \"stripe\" {\nsecret = \"a\"\nheader = \"X\"\n}", "fixes `header`"),
        ("auth_oauth2 {}", "unknown block"),
        ("tls_config {}", "needs its own"),
        (&block("auth_mtls", Some(&ca.server()), None), "needs `tls_client_cacert`"),
        (&block("tls_config", Some(&mismatched), None), "does not go with"),
    ] {
        assert_refused(&input(fields).config(8080, URL), reason).await;
    }
}

#[tokio::test]
async fn bad_outputs() {
    for (url, fields, reason) in [
        ("localhost:9000/x", "", "must start with `http://`"),
        ("http://localhost:99999/{{ JSON.id }}", "", "not valid"),
        ("http://{{ JSON.host }}/", "", "allow_hosts"),
        (URL, r#"path = "/more""#, "move `path` into it"),
        (URL, r#"method = "GET POST""#, "must be an HTTP method"),
        (URL, "ok_status = 2000", "from 200 to 599"),
        (URL, "ok_status = 409\nretry_status = 409", "in `ok_status` too"),
        (URL, "tls_config {}", "has no TLS"),
        (URL, "batch { size = 0 }", "more than zero"),
        ("https://localhost/", "auth_mtls {}", "needs `tls_client_cert`"),
        ("http://ann:pw@localhost/", r#"auth_bearer { token = "t" }"#, "one `Authorization`"),
    ] {
        assert_refused(&output(fields).config(8080, url), reason).await;
    }
}

#[tokio::test]
async fn a_placeholder_may_end_the_host_name() {
    let config = output(r#"allow_hosts = "api.example""#).config(8080, "http://api.{{ JSON.zone }}/");
    validate(&config, &[]).await.success();
}

#[tokio::test]
async fn inputs_that_cannot_share_their_port() {
    let ca = TestCa::generate();
    let first = input("path = \"/a/{id}\"\nserver = \"127.0.0.1\"").config(8080, URL);
    for (fields, reason) in [
        (r#"path = "/a/{name}""#, "same port, path and method"),
        (&block("tls_config", Some(&ca.server()), None), "TLS settings"),
        (r#"server = "0.0.0.0""#, "same `server`"),
    ] {
        let second = format!(
            "input \"http\" \"second\" {{\nport = 8080\n{fields}\n}}\npipe \"second\" {{\ninput = \"second\"\nrespond {{}}\n}}"
        );
        assert_refused(&(first.clone() + &second), reason).await;
    }
}

#[tokio::test]
async fn unset_variables_and_missing_files_can_be_allowed() {
    let blocks = Blocks {
        input: "verify \"standard_webhooks\" { secret = env(\"UNSET_SECRET\") }\n\
                auth_mtls {\ntls_client_cert = \"no.crt\"\ntls_client_key = env(\"UNSET_KEY\")\ntls_client_cacert = \"no.pem\"\n}",
        output: "auth_bearer { token = file(\"no.token\") }\n\
                 auth_mtls {\ntls_client_cert = env(\"UNSET_CERT\")\ntls_client_key = file(\"no.key\")\n}",
        ..Blocks::default()
    };
    validate(&blocks.config(8080, "${env(\"UNSET_URL\")}"), &["--allow-unset"]).await.success();
}
