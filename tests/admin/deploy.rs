//! The gateway configurations in `deploy/`.

use std::fs;

use pipe_testharness::{Gateway, eventually, free_port, pipe_command, repository, run, server, unique};

#[tokio::test]
#[ignore = "needs NATS and Kafka"]
async fn the_demo_runs_through_both_brokers() {
    let mut gateway = Gateway::with(fs::read_to_string(repository().join("deploy/demo/pipe.hcl")).unwrap())
        .env("PORT", free_port().to_string())
        .env("NATS", server("NATS"))
        .env("KAFKA", server("KAFKA"))
        .env("TOPIC", unique("demo"))
        .start()
        .await;
    for line in ["large order: c", r#"{"rejected":{"#] {
        eventually(line, async || gateway.stdout().contains(line)).await;
    }
    assert_eq!(gateway.stop().await, Some(0));
}

#[tokio::test]
async fn the_kubernetes_configuration_is_valid() {
    let manifest = fs::read_to_string(repository().join("deploy/kubernetes.yml")).unwrap();
    let (config, _) = manifest.split_once("pipe.hcl: |\n").and_then(|(_, rest)| rest.split_once("\n---")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("pipe.hcl"), config).unwrap();
    assert!(run(pipe_command().arg("validate").arg(folder.path()), "").await.success().contains("1 pipe"));
}
