use std::time::{SystemTime, UNIX_EPOCH};

use pipe_testharness::{Gateway, Setup, Sink, http_client};
use redis::FromRedisValue;
use serde_json::{Value, json};

thread_local! {
    /// One for each test, since making a client takes long.
    static CLIENT: reqwest::Client = http_client();
}

/// Runs one command on a connection of its own.
pub async fn command<T: FromRedisValue>(url: &str, words: &[&str]) -> T {
    let config = redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let client = redis::Client::open(url).unwrap();
    let mut connection = client.get_multiplexed_async_connection_with_config(&config).await.unwrap();
    redis::cmd(words[0]).arg(&words[1..]).query_async(&mut connection).await.unwrap()
}

/// An alarm of the example `first-sight`, raised now.
pub fn alarm(id: &str) -> Value {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    json!({ "id": id, "sensor": "boiler", "raised_at": now.as_millis() as u64 })
}

/// Gives the status, or `None` when the gateway died before it answered.
pub async fn post(port: u16, alarm: &Value) -> Option<u16> {
    let request = CLIENT.with(Clone::clone).post(format!("http://127.0.0.1:{port}/alarms")).body(alarm.to_string());
    request.send().await.ok().map(|response| response.status().as_u16())
}

/// A gateway that dedupes alarms by their id, with these fields in `store` and `dedupe`.
pub fn gateway(port: u16, sink: &Sink, store: &str, dedupe: &str) -> Setup {
    let url = sink.url("/");
    Gateway::with(format!(
        r#"
        input "http" "alarms" {{
          port = {port}
          path = "/alarms"
        }}
        output "http" "pager" {{ url = "{url}" }}
        store "redis" "seen" {{
          {store}
        }}
        pipe "page" {{
          input = "alarms"
          dedupe {{
            store = "seen"
            key   = "{{{{ JSON.id }}}}"
            {dedupe}
          }}
          action {{ output = "pager" }}
        }}
        "#
    ))
}

/// Asserts that of two copies of an alarm the sink gets one.
pub async fn assert_dedupes(port: u16, sink: &Sink, id: &str) {
    let before = sink.requests().len();
    for _ in 0..2 {
        assert_eq!(post(port, &alarm(id)).await, Some(200));
    }
    assert_eq!(sink.requests().len(), before + 1);
}
