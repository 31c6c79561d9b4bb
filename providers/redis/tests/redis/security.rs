//! Passwords and TLS, against servers that demand them.

use pipe_testharness::{Process, Sink, TestCa, free_port, program, unique, wait_for_port};

use crate::support::{assert_dedupes, gateway};

async fn start_redis(port: u16, settings: &[&str]) -> Process {
    let mut command = std::process::Command::new(program("redis"));
    command.args(["--bind", "127.0.0.1", "--save", ""]).args(settings);
    let redis = Process::spawn(command);
    wait_for_port(port).await;
    redis
}

async fn assert_store_works(store: &str) {
    let (sink, port) = (Sink::start().await, free_port());
    let mut gateway = gateway(port, &sink, store, "").args(["--log-level", "trace"]).start().await;
    assert_dedupes(port, &sink, &unique("alarm")).await;
    assert_eq!(gateway.stop().await, Some(0));
    assert!(!gateway.logs().contains("s3cret"));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_password_goes_in_the_url_or_in_a_block_and_is_never_logged() {
    let port = free_port();
    let _redis = start_redis(port, &["--port", &port.to_string(), "--requirepass", "s3cret/@"]).await;
    let url = |user_info| format!("url = \"redis://{user_info}127.0.0.1:{port}/2\"\n");
    assert_store_works(&url(":s3cret%2F%40@")).await;
    assert_store_works(&(url("") + "auth_basic {\nuser = \"default\"\npassword = \"s3cret/@\"\n}")).await;

    for user_info in ["", ":s3cret-mistaken@"] {
        let mut gateway = gateway(free_port(), &Sink::start().await, &url(user_info), "").spawn();
        assert_eq!(gateway.wait().await, Some(1), "{user_info}");
        assert!(gateway.logs().contains("Redis refused the login") && !gateway.logs().contains("s3cret"));
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn mutual_tls_works_and_another_authority_is_not_trusted() {
    let (ca, other, port) = (TestCa::generate(), TestCa::generate(), free_port());
    let (server, client) = (ca.server(), ca.client());
    let [cert, key, authority] =
        [&server.cert_path, &server.key_path, &ca.cert_path].map(|path| path.to_str().unwrap());
    let files = ["--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", authority];
    let _redis = start_redis(port, &[&["--port", "0", "--tls-port", &port.to_string()], &files[..]].concat()).await;
    let store = |scheme, ca: &TestCa| {
        let identity = format!("tls_client_cert = {:?}\ntls_client_key = {:?}", client.cert_path, client.key_path);
        format!(
            "url = \"{scheme}://127.0.0.1:{port}\"\nauth_mtls {{\n{identity}\ntls_client_cacert = {:?}\n}}",
            ca.cert_path
        )
    };
    assert_store_works(&store("rediss", &ca)).await;
    assert_store_works(&store("redis", &ca)).await;

    let gateway = gateway(free_port(), &Sink::start().await, &store("rediss", &other), "").start().await;
    assert!(gateway.admin("/ready").await.contains("certificate"));
}

#[tokio::test]
async fn a_bad_url_is_an_error_at_load() {
    for (url, remedy) in
        [("http://127.0.0.1:1", "bad `url`"), ("rediss://127.0.0.1:1/#insecure", "`tls_config` instead")]
    {
        let mut gateway = gateway(free_port(), &Sink::start().await, &format!("url = \"{url}\""), "").spawn();
        assert_eq!(gateway.wait().await, Some(2));
        assert!(gateway.logs().contains(remedy));
    }
}
