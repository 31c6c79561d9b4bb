use pipe_testharness::Gateway;
use serde_json::{Value, json};

use crate::{append, wait_for_text};

#[tokio::test]
async fn files_are_sorted_by_service() {
    let gateway = Gateway::example("files").start().await;
    let line = "{\"service\":\"search\",\"level\":\"info\",\"text\":\"index rebuilt\"}\n";
    append(gateway.path("logs/app.jsonl"), format!("not JSON\n{line}"));
    wait_for_text(gateway.path("out/services/search.jsonl"), line).await;
    let rejected: Value = serde_json::from_slice(&std::fs::read(gateway.path("out/rejected.jsonl")).unwrap()).unwrap();
    assert_eq!(rejected["text"], "not JSON");
}

#[tokio::test]
async fn an_access_log_becomes_json() {
    let mut gateway = Gateway::example("access-log").spawn();
    assert_eq!(gateway.wait().await, Some(0));
    let requests: Vec<Value> = gateway.stdout().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(requests.iter().map(|request| &request["status"]).collect::<Vec<_>>(), [200, 304, 502]);
    assert_eq!((&requests[1]["user"], &requests[1]["bytes"]), (&json!(null), &json!(0)));
}
