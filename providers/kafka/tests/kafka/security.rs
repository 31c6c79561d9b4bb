//! TLS and SASL, each on a listener of its own.

use pipe_testharness::{Gateway, TestCa, eventually, server};

use crate::pipes::*;
use crate::topic::Topic;

fn tls() -> String {
    format!("tls_config {{ tls_client_cacert = \"{}\" }}\n", server("KAFKA_CA"))
}

fn sasl(mechanism: &str, password: &str) -> String {
    format!(
        "sasl {{\nmechanism = \"{mechanism}\"\nuser = \"{}\"\npassword = \"{password}\"\n}}\n",
        server("KAFKA_USER")
    )
}

fn on_listener(listener: &str, fields: String) -> String {
    fields.replace(&server("KAFKA"), &server(listener))
}

async fn assert_round_trip(listener: &str, security: &str) {
    let topic = Topic::new(1).await;
    run_over(to_kafka(on_listener(listener, topic.fields()) + security) + STDIN + &pipe("", ""), "hello\n", 0).await;
    let input = on_listener(listener, topic.input()) + security + "follow = false";
    assert_eq!(run_over(from_kafka(input) + STDOUT + &pipe("", ""), "", 0).await.stdout(), "hello\n");
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn tls_and_mutual_tls() {
    let [certificate, key] = ["KAFKA_CLIENT_CERT", "KAFKA_CLIENT_KEY"].map(server);
    let mutual =
        tls() + &format!("auth_mtls {{\ntls_client_cert = \"{certificate}\"\ntls_client_key = \"{key}\"\n}}\n");
    let tls = tls();
    tokio::join!(assert_round_trip("KAFKA_TLS", &tls), assert_round_trip("KAFKA_MTLS", &mutual));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn sasl_plain_and_scram() {
    let [plain, scram_256, scram_512] =
        ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].map(|mechanism| sasl(mechanism, &server("KAFKA_PASSWORD")));
    let over_tls = scram_512 + &tls();
    tokio::join!(
        assert_round_trip("KAFKA_SASL", &plain),
        assert_round_trip("KAFKA_SASL", &scram_256),
        assert_round_trip("KAFKA_SASL_TLS", &over_tls),
    );
}

/// Starts an input that cannot get in, and gives all that it says once `/ready` names the cause.
async fn refused(listener: &str, security: String, cause: &str) -> String {
    let input =
        on_listener(listener, Topic::new(1).await.default_input()) + &security + "properties = { debug = \"all\" }";
    let gateway = Gateway::with(from_kafka(input) + STDOUT + &pipe("", "")).args(["--log-level", "debug"]).spawn();
    gateway.wait_for_log(cause).await;
    let page = eventually("/ready to name the cause", async || {
        Some(gateway.admin("/ready").await).filter(|page| page.contains(cause))
    })
    .await;
    assert!(!gateway.is_ready().await);
    page + &gateway.logs()
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_wrong_password_or_an_unknown_authority_is_named_as_the_cause() {
    let stranger = format!("tls_config {{ tls_client_cacert = {:?} }}\n", TestCa::generate().cert_pem);
    let (said, _) = tokio::join!(
        refused("KAFKA_SASL", sasl("PLAIN", "not-the-password"), "Authentication failed"),
        refused("KAFKA_TLS", stranger, "certificate verify failed"),
    );
    assert!(!said.contains("not-the-password"));
}
