//! What `validate` says, which needs no broker.

use pipe_testharness::Finished;

use crate::pipes::*;

const INPUT: &str = "topic = \"in\"\ngroup = \"g\"\n";
const OUTPUT: &str = "topic = \"out\"\n";

async fn validate(input: &str, output: &str) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("pipe.hcl");
    std::fs::write(&path, from_kafka(input) + &to_kafka(output) + &pipe("", "")).unwrap();
    let mut command = pipe_testharness::pipe_command();
    pipe_testharness::run(command.arg("validate").arg(path).env("HIDDEN", "hidden-value"), "").await
}

#[track_caller]
fn assert_refused(finished: &Finished, messages: &[&str]) {
    assert_eq!(finished.code, Some(2));
    for message in messages {
        assert!(finished.stderr.contains(message), "{message:?} is not in:\n{}", finished.stderr);
    }
}

#[tokio::test]
async fn harmless_properties_pass() {
    let input =
        r#"properties = { "client.rack" = "a", "group.protocol" = "consumer", "auto.offset.reset" = "earliest" }"#;
    let output = r#"properties = { "acks" = "all", "queue.buffering.max.ms" = 20, "compression.codec" = "zstd" }"#;
    validate(&format!("{INPUT}{input}"), &format!("{OUTPUT}{output}")).await.success();
}

#[tokio::test]
async fn properties_that_would_lose_messages_are_refused_under_any_name() {
    let input = r#"properties = { "enable.auto.offset.store" = true, "topic.auto.offset.reset" = "latest" }"#;
    let output =
        r#"properties = { "request.required.acks" = 1, "enable.idempotence" = false, "partitioner" = "random" }"#;
    assert_refused(
        &validate(&format!("{INPUT}{input}"), &format!("{OUTPUT}{output}")).await,
        &[
            "`enable.auto.offset.store` can only be `false`",
            "`topic.auto.offset.reset` can only be `earliest`",
            "`request.required.acks` can only be `all`",
            "`enable.idempotence` can only be `true`",
            "`partitioner` can only be",
        ],
    );
}

#[tokio::test]
async fn unknown_bad_and_clashing_properties_are_refused_without_their_values() {
    let output = r#"
        tls_config {}
        properties = { "lingre.ms" = 1, "batch.size" = env("HIDDEN"), "security.protocol" = "plaintext" }
    "#;
    let finished = validate(INPUT, &format!("{OUTPUT}{output}")).await;
    assert_refused(
        &finished,
        &["`lingre.ms` is unknown", "`batch.size` cannot have this value", "`security.protocol` is already set"],
    );
    assert!(!finished.stderr.contains("hidden-value"));
}

#[tokio::test]
async fn bad_fields_are_refused() {
    let input = "topic = [\"a\", \"b\"]\nfollow = false\nbrokers = \"kafka://localhost:9092\"";
    assert_refused(
        &validate(input, "topic = \"no spaces {{ Key }}\"\nauth_bearer { token = \"t\" }").await,
        &["needs `group`", "takes one topic", "without a scheme", "a topic's name is", "unknown block `auth_bearer`"],
    );
}
