use std::time::Duration;

use pipe_testharness::{Answer, Sink};
use serde_json::json;

use crate::support::{filter, json_lines, pipe};

fn users(sink: &Sink, fields: &str) -> String {
    format!("output \"http\" \"users\" {{\nurl = \"{}/{{{{ JSON.user }}}}\"\n{fields}\n}}\n", sink.url("/users"))
}

async fn directory() -> Sink {
    Sink::scripted(|request| async move {
        match request.path.as_str() {
            "/users/missing" => Answer::status(404),
            "/users/text" => Answer::ok().body("plain \"text\""),
            path => Answer::ok().json(json!({ "path": path })).after(Duration::from_millis(100)),
        }
    })
    .await
}

#[tokio::test]
async fn the_reply_is_a_variable_and_can_be_put_in_the_body() {
    let sink = directory().await;
    let stages = r#"
        enrich "user" {
          output = "users"
          into   = "/found"
        }
        transform { set = { "/copy" = "{{ Enrich.user }}" } }
        enrich "posted" {
          output   = "users"
          when     = "JSON.user != 'text'"
          template = "{\"about\": {{ JSON.copy }}}"
          into     = "/extra"
          merge    = true
        }
        action { output = "out" }"#;
    let printed =
        filter(users(&sink, "") + &pipe(stages), "{\"user\":\"a/b\",\"extra\":{\"kept\":1}}\n{\"user\":\"text\"}")
            .await
            .success();
    let found = json!({ "path": "/users/a%2Fb" });
    let expected = [
        json!({ "user": "a/b", "extra": { "kept": 1, "path": "/users/a%2Fb" }, "found": found, "copy": found }),
        json!({ "user": "text", "found": "plain \"text\"", "copy": "plain \"text\"" }),
    ];
    assert_eq!(json_lines(&printed), expected);
    let requests = sink.requests();
    assert_eq!((requests[0].method.as_str(), requests[0].text()), ("GET", ""));
    assert_eq!((requests[1].method.as_str(), requests[1].json()), ("POST", json!({ "about": found })));
}

#[tokio::test]
async fn the_cache_makes_one_call_for_concurrent_misses() {
    let sink = directory().await;
    let stages = "order_by = false\nenrich \"user\" {\noutput = \"users\"\ncache = \"5m\"\n}\naction {\noutput = \"out\"\ntemplate = \"/users/{{ JSON.user }} {{ Enrich.user.path }}\"\n}";
    let lines: String = (0..200).map(|n| format!("{{\"user\":{},\"n\":{n}}}\n", n % 2)).collect();
    let printed = filter(users(&sink, "") + &pipe(stages), lines).await.success();
    assert_eq!(
        printed.lines().filter(|line| line.split_once(' ').is_some_and(|(asked, got)| asked == got)).count(),
        200
    );
    assert_eq!(sink.requests().len(), 2);
}

#[tokio::test]
async fn the_cache_tells_bodies_apart_when_they_are_sent() {
    let sink = directory().await;
    let stages = "enrich \"user\" {\noutput = \"users\"\ncache = \"5m\"\n}\naction { output = \"out\" }";
    filter(
        users(&sink, "method = \"POST\"") + &pipe(stages),
        "{\"user\":1,\"n\":1}\n{\"user\":1,\"n\":2}\n{\"user\":1,\"n\":1}",
    )
    .await
    .success();
    assert_eq!(sink.requests().len(), 2);
}

#[tokio::test]
async fn a_failure_is_not_cached_and_fails_the_message_unless_optional() {
    for (optional, code, printed) in [(true, 0, "nobody\nnobody\n"), (false, 1, "")] {
        let sink = directory().await;
        let stages = format!("enrich \"user\" {{\noutput = \"users\"\ncache = \"5m\"\noptional = {optional}\n}}\n");
        let action = "action {\noutput = \"out\"\ntemplate = \"{{ Enrich.user.path | default('nobody') }}\"\n}";
        let finished = filter(users(&sink, "") + &pipe(&(stages + action)), "{\"user\":\"missing\"}\n".repeat(2)).await;
        assert_eq!((finished.code, finished.stdout.as_str(), sink.requests().len()), (Some(code), printed, 2));
    }
}
