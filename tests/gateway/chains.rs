//! `on_success`, `on_fail` and `respond`.

use pipe_testharness::{Answer, Sink};
use serde_json::json;

use crate::support::{Webhook, assert_contains, command, filter, json_lines, output, output_with, pipe};

async fn refusing() -> Sink {
    Sink::scripted(|_| async { Answer::status(400).body("no\nway") }).await
}

#[tokio::test]
async fn on_success_blocks_run_in_order_on_the_first_reply() {
    let sink = Sink::scripted(|request| async move { Answer::ok().json(json!({ "from": request.path })) }).await;
    let stages = r#"
        action {
          output = "skipped"
          when   = "false"
        }
        action { output = "first" }
        action { output = "second" }
        on_success { output = "out" }
        on_success {
          output   = "out"
          template = "{{ Original.JSON.id }} via {{ JSON.from }}"
        }"#;
    let outputs: String = ["skipped", "first", "second"].map(|name| output(name, &sink)).concat();
    assert_eq!(
        filter(outputs + &pipe(stages), r#"{"id": 7}"#).await.success(),
        "{\"from\":\"/first\"}\n7 via /first\n"
    );
}

#[tokio::test]
async fn on_success_sees_what_was_sent_when_there_is_no_reply_and_needs_an_action_that_ran() {
    let stages = "action {\noutput = \"out\"\nwhen = \"JSON.n > 1\"\ntemplate = \"sent {{ JSON.n }}\"\n}\non_success { output = \"out\" }";
    assert_eq!(filter(pipe(stages), "{\"n\":1}\n{\"n\":2}").await.success(), "sent 2\nsent 2\n");
}

#[tokio::test]
async fn on_fail_gets_the_untouched_message_and_the_error_once_for_each_failure() {
    let sink = refusing().await;
    let stages = r#"
        transform { template = "changed" }
        action { output = "a" }
        action { output = "b" }
        on_success { output = "out" }
        on_fail {
          output   = "out"
          template = "{\"error\": {{ Error }}, \"message\": {{ Raw }}}"
        }"#;
    let webhook = Webhook::start(output("a", &sink) + &output("b", &sink) + &pipe(stages)).await;
    assert_eq!(webhook.post(r#"{"id": 7}"#).await.0, 202);
    let reports = json_lines(&webhook.gateway.wait_for_lines(2).await.join("\n"));
    assert_eq!(reports.len(), 2);
    for (mut report, output) in reports.into_iter().zip(["a", "b"]) {
        assert!(
            report["error"]["message"]
                .take()
                .as_str()
                .is_some_and(|message| message.contains("400") && !message.contains('\n'))
        );
        let error = json!({ "message": null, "stage": "action", "pipe": "p", "output": output, "attempts": 1, "status": 400, "body": "no\nway" });
        assert_eq!(report, json!({ "error": error, "message": { "id": 7 } }));
    }
}

#[tokio::test]
async fn a_failure_is_handled_only_if_a_block_applied_and_all_that_applied_succeeded() {
    let sink = refusing().await;
    let stages = r#"
        action { output = "api" }
        on_fail {
          output = "out"
          when   = "JSON.log"
        }
        on_fail {
          output = "api"
          when   = "JSON.resend"
        }"#;
    let webhook = Webhook::start(output("api", &sink) + &pipe(stages)).await;
    for (body, status) in
        [(json!({}), 502), (json!({ "log": true }), 202), (json!({ "log": true, "resend": true }), 502)]
    {
        assert_eq!(webhook.post(&body).await.0, status, "{body}");
    }
}

#[tokio::test]
async fn every_stage_can_fail_into_on_fail() {
    let sink = refusing().await;
    let stages = r#"
        split    = "JSON.all"
        order_by = "{{ JSON.order }}"
        dedupe { key = "{{ JSON.id }}" }
        transform { set = { "/copy" = "{{ JSON.value }}" } }
        action { output = "nowhere" }
        on_success { output = "api" }
        on_fail {
          output   = "out"
          template = "{{ Error.stage }}"
        }"#;
    let lines = r#"{"all": 1}
        {"all": [{}, {"order": 1, "id": null}, {"order": 1, "id": 1}, {"order": 1, "id": 1, "value": 1}]}"#;
    let printed =
        filter(output("api", &sink) + "output \"discard\" \"nowhere\" {}\n" + &pipe(stages), lines).await.success();
    let mut stages: Vec<&str> = printed.lines().collect();
    stages.sort_unstable();
    assert_eq!(stages, ["dedupe", "on_success", "order_by", "split", "transform"]);
}

#[tokio::test]
async fn a_secret_that_the_destination_echoes_is_masked() {
    let sink =
        Sink::scripted(|request| async move { Answer::status(400).body(request.header("x-key").unwrap().to_owned()) })
            .await;
    let stages = "action { output = \"api\" }\non_fail {\noutput = \"out\"\ntemplate = \"{{ Error }}\"\n}";
    let finished =
        filter(output_with("api", &sink, "headers = { X-Key = \"open sesame\" }") + &pipe(stages), "x").await;
    assert!(!finished.stderr.contains("sesame") && !finished.stdout.contains("sesame"));
    assert_eq!(json_lines(&finished.success())[0]["body"], "***");
}

#[tokio::test]
async fn respond_answers_with_the_reply_or_the_current_message() {
    let sink = Sink::scripted(|_| async { Answer::ok().json(json!({ "ticket": 12 })) }).await;
    let stages = r#"
        action {
          output = "api"
          when   = "JSON.kind == 'order'"
        }
        respond {
          case {
            when     = "JSON.ticket"
            status   = 201
            headers  = { Location = "/tickets/{{ JSON.ticket }}" }
            template = "{\"number\": {{ JSON.ticket }}}"
          }
        }"#;
    let webhook = Webhook::start(output("api", &sink) + &pipe(stages)).await;
    let created = webhook.caller.request(r#"{"kind": "order"}"#).send().await.unwrap();
    assert_eq!(
        [&created.headers()["location"], &created.headers()["content-type"]],
        ["/tickets/12", "application/json"]
    );
    assert_eq!((created.status().as_u16(), created.text().await.unwrap().as_str()), (201, r#"{"number": 12}"#));
    assert_eq!(webhook.post(r#"{"kind": "ping"}"#).await, (200, r#"{"kind": "ping"}"#.to_owned()));
}

#[tokio::test]
async fn a_caller_is_told_which_placeholder_failed_and_is_not_blamed_for_a_reply() {
    let sink = Sink::scripted(|_| async { Answer::ok().body("not JSON") }).await;
    let api = format!("output \"http\" \"api\" {{ url = \"{}?id={{{{ JSON.id }}}}\" }}\n", sink.url("/"));
    let webhook =
        Webhook::start(api + &pipe("action { output = \"api\" }\nrespond { template = \"{{ JSON.id }}\" }")).await;
    assert!(webhook.post("{}").await.1.contains("{{ JSON.id }}"));
    assert_eq!(webhook.post("{\"id\": 1}").await.0, 502);
}

#[tokio::test]
async fn a_respond_that_repeats_the_actions_condition_is_told_of_original() {
    let validate = async |field: &str| {
        let action = "action {\nwhen = \"JSON.role == 'admin'\"\noutput = \"out\"\ntemplate = \"{}\"\n}";
        let stages = format!("{action}\nrespond {{ when = \"{field} != 'admin'\" }}");
        let finished =
            command(&["validate"], &format!("input \"http\" \"in\" {{ port = 8080 }}\n{}", pipe(&stages)), "").await;
        assert_eq!(finished.code, Some(0));
        finished.stderr
    };
    assert_contains(&validate("JSON.role").await, "write `Original.JSON.role`");
    assert!(!validate("Original.JSON.role").await.contains("warning"));
}
