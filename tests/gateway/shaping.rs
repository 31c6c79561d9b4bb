use pipe_testharness::{Sink, pipe_command, repository, run};
use serde_json::json;

use crate::support::{Webhook, filter, json_lines, output, output_with, pipe};

#[tokio::test]
async fn the_formatter_example_writes_its_line_into_each_record() {
    let example = repository().join("examples/formatter");
    let records = std::fs::read_to_string(example.join("records.jsonl")).unwrap();
    let mut expected = json_lines(&records);
    let lines = [
        ":loudspeaker: First Tester (first@example.com) subscribed on blog",
        ":confetti_ball: Second Tester (second@example.com) wants to solve the following 'billing' use-case:\n>Retry failed charges",
        "Third Tester (third@example.com) submitted a request",
    ];
    expected.iter_mut().zip(lines).for_each(|(record, line)| record["formatted"] = line.into());
    assert_eq!(json_lines(&run(pipe_command().arg("run").arg(example), records).await.success()), expected);
}

#[tokio::test]
async fn shaping_fields_apply_in_order_and_all_read_the_steps_input() {
    let stages = r#"
        transform {
          template = "{\"big\": {{ JSON.big }}, \"drop\": 1, \"a\": 0}"
          set      = { "/a" = "{{ JSON.a }}", "/new/deep" = "n{{ JSON.a }}" }
          remove   = "/drop"
          key      = "k{{ JSON.a }}"
        }
        action {
          output = "out"
          set    = { "/key" = "{{ Key }}", "/was" = "{{ Original.JSON.gone }}" }
        }"#;
    let printed =
        filter(pipe(stages), r#"{"a": 2, "big": 123456789012345678901234567890.10, "gone": true}"#).await.success();
    assert_eq!(
        printed,
        "{\"big\":123456789012345678901234567890.10,\"a\":2,\"new\":{\"deep\":\"n2\"},\"key\":\"k2\",\"was\":true}\n"
    );
}

#[tokio::test]
async fn the_first_case_that_holds_picks_the_output() {
    let sink = Sink::start().await;
    let stages = r#"
        match = { "/n" = "^[0-9]$" }
        action {
          template = "{{ JSON.n }}"
          case {
            when   = "JSON.n > 5"
            output = "high"
          }
          case {
            when     = "JSON.n > 1"
            output   = "low"
            template = "low {{ JSON.n }}"
          }
        }"#;
    filter(
        output("high", &sink) + &output("low", &sink) + &pipe(stages),
        "{\"n\":9}\n{\"n\":2}\n{\"n\":0}\n{\"n\":10}\n{}",
    )
    .await
    .success();
    let requests = sink.requests();
    assert_eq!(
        requests.iter().map(|request| (request.path.as_str(), request.text())).collect::<Vec<_>>(),
        [("/high", "9"), ("/low", "low 2")]
    );
}

#[tokio::test]
async fn split_sends_each_element_in_order_with_an_id_of_its_own() {
    let sink = Sink::start().await;
    let stages = "split = \"JSON.events\"\nwhen = \"JSON != 2\"\naction {\noutput = \"api\"\ntemplate = \"{{ Original.JSON.of }}{{ JSON }}\"\n}";
    let finished = filter(
        output("api", &sink) + &pipe(stages),
        "{\"of\":\"a\",\"events\":[1,2,1]}\n{\"events\":[]}\n{\"events\":{}}\n{\"of\":\"b\",\"events\":[3]}",
    )
    .await;
    assert_eq!(finished.code, Some(1));
    let requests = sink.requests();
    assert_eq!(requests.iter().map(|request| request.text()).collect::<Vec<_>>(), ["a1", "a1", "b3"]);
    assert_ne!(requests[0].header("idempotency-key"), requests[1].header("idempotency-key"));
}

#[tokio::test]
async fn a_long_list_is_split_in_bounded_memory() {
    let webhook = Webhook::start(pipe("split = \"JSON\"\naction { output = \"out\" }")).await;
    let before = webhook.gateway.peak_memory();
    assert_eq!(webhook.post(json!((0..100_000).collect::<Vec<_>>())).await.0, 200);
    assert_eq!(webhook.gateway.wait_for_lines(100_000).await.len(), 100_000);
    assert!(webhook.gateway.peak_memory() - before < 64 << 20);
}

#[tokio::test]
async fn only_trace_configured_and_forwarded_headers_cross_http() {
    let sink = Sink::start().await;
    let api = output_with(
        "api",
        &sink,
        "forward_headers = \"x-tenant\"\nheaders = { X-Both = \"output\", X-Output = \"{{ Headers['X-PRIVATE'] }}\" }",
    );
    let stages = "transform { headers = { X-Transform = \"t\" } }\naction {\noutput = \"api\"\nheaders = { x-both = \"step\", Idempotency-Key = \"mine\" }\n}";
    let webhook = Webhook::start(api + &pipe(stages)).await;
    let headers = [
        ("traceparent", "00-1-2-01"),
        ("x-tenant", "7"),
        ("x-private", "p"),
        ("cookie", "c"),
        ("content-type", "text/csv"),
    ];
    headers
        .iter()
        .fold(webhook.caller.request("a,b"), |request, (name, value)| request.header(*name, *value))
        .send()
        .await
        .unwrap();
    let request = &sink.requests()[0];
    let names = [
        "traceparent",
        "x-tenant",
        "content-type",
        "x-transform",
        "x-both",
        "x-output",
        "idempotency-key",
        "x-private",
        "cookie",
    ];
    let expected =
        [Some("00-1-2-01"), Some("7"), Some("text/csv"), Some("t"), Some("step"), Some("p"), Some("mine"), None, None];
    assert_eq!(names.map(|name| request.header(name)), expected);
}

#[tokio::test]
async fn a_body_without_a_type_gets_the_one_that_fits() {
    let sink = Sink::start().await;
    filter(output("api", &sink) + &pipe("action { output = \"api\" }"), b"{\"a\": 1}\ntext\n\xff\x00").await.success();
    let requests = sink.requests();
    let types: Vec<_> = requests.iter().map(|request| request.header("content-type").unwrap()).collect();
    assert_eq!(types, ["application/json", "text/plain; charset=utf-8", "application/octet-stream"]);
}

#[tokio::test]
async fn set_values_keep_their_type() {
    let values = r#""/n" = -1.5, "/ok" = true, "/none" = null, "/text" = "5", "/all" = [1, { a = "\"{{ JSON.a | default(\"x\") }}", b = env("UNSET", "\"") }]"#;
    let printed = filter(pipe(&format!("action {{\noutput = \"out\"\nset = {{ {values} }}\n}}")), "{}").await.success();
    assert_eq!(
        json_lines(&printed),
        [json!({ "n": -1.5, "ok": true, "none": null, "text": "5", "all": [1, { "a": "\"x", "b": "\"" }] })]
    );
}
