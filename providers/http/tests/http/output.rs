//! What an output sends, and what it makes of the answer.

use std::time::{Duration, SystemTime};

use pipe_testharness::{Answer, Gateway, Sink};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn the_address_may_come_in_parts() {
    let sink = Sink::start().await;
    let mut gateway = Gateway::start(format!(
        r#"
        input "stdin" "lines" {{}}
        output "http" "api" {{
          protocol = "http"
          server   = "localhost"
          port     = {}
          path     = "/users/{{{{ .JSON.id }}}}?v=1"
          method   = "{{{{ JSON.verb }}}}"
        }}
        pipe "copy" {{
          input = "lines"
          action {{ output = "api" }}
        }}"#,
        sink.port()
    ))
    .await;
    gateway.write_stdin(r#"{"id": "a/b?c", "verb": "put"}"#).await;
    assert_eq!(gateway.wait().await, Some(0));

    let sent = &sink.requests()[0];
    assert_eq!((&*sent.method, &*sent.path), ("PUT", "/users/a%2Fb%3Fc?v=1"));
    assert_eq!(sent.header("host"), Some(&*format!("localhost:{}", sink.port())));
}

#[tokio::test]
async fn a_placeholder_chooses_only_among_allowed_hosts() {
    let sink = Sink::start().await;
    let url = format!("http://{{{{ JSON.host }}}}:{}/", sink.port());
    let relay = output(r#"allow_hosts = ["localhost"]"#).start(&url).await;

    for host in ["127.0.0.1", "localhost@127.0.0.1", "127.0.0.1#localhost"] {
        refusal(relay.post(json!({ "host": host }).to_string()), 422).await;
    }
    assert_eq!(relay.send(r#"{"host": "localhost"}"#).await, 200);
    assert_eq!(sink.requests().len(), 1);
}

#[tokio::test]
async fn only_the_headers_asked_for_travel() {
    let fields = "headers = { X-Api-Key = \"key\" }\nforward_headers = [\"X-Tenant\", \"Host\", \"Keep-Alive\"]";
    let (relay, sink) = output(fields).with_sink().await;
    let given = [
        ("x-tenant", "acme"),
        ("cookie", "a=b"),
        ("keep-alive", "5"),
        ("traceparent", "00-1"),
        ("content-type", "text/csv"),
    ];
    let request = given.iter().fold(relay.post(""), |request, (name, value)| request.header(*name, *value));
    assert_eq!(status(request).await, 200);

    let sent = &sink.requests()[0];
    let mut names: Vec<_> = sent.headers.keys().map(|name| name.as_str()).collect();
    names.sort_unstable();
    let expected = "content-length host idempotency-key traceparent user-agent x-api-key x-tenant";
    assert_eq!(names.join(" "), expected, "an empty body has a length but no type");
    assert_eq!(sent.header("host"), Some(&*format!("127.0.0.1:{}", sink.port())));
}

#[tokio::test]
async fn a_configured_idempotency_key_wins() {
    let action = r#"headers = { "Idempotency-Key" = "order-{{ JSON.id }}" }"#;
    let (relay, sink) = Blocks { action, ..Blocks::default() }.with_sink().await;
    assert_eq!(relay.send(r#"{"id": 7}"#).await, 200);
    assert_eq!(sink.requests()[0].headers.get_all("idempotency-key").iter().collect::<Vec<_>>(), ["order-7"]);
}

#[tokio::test]
async fn credentials_come_from_a_block_or_the_url() {
    let sink = Sink::start().await;
    for (fields, user_info, expected) in [
        ("auth_basic {\nuser = \"ann\"\npassword = \"p@ss\"\n}", "", "Basic YW5uOnBAc3M="),
        ("", "ann:p%40ss@", "Basic YW5uOnBAc3M="),
        (r#"auth_bearer { token = "sesame" }"#, "", "Bearer sesame"),
    ] {
        let relay = output(fields).start(&format!("http://{user_info}127.0.0.1:{}/", sink.port())).await;
        assert_eq!(relay.send("x").await, 200);
        let sent = sink.requests().pop().unwrap();
        assert_eq!(sent.header("authorization"), Some(expected));
        assert!(!sent.header("host").unwrap().contains('@'));
    }
}

/// For each status of the destination: what the caller gets, and after how many requests.
async fn assert_outcomes(fields: &str, cases: &[(&[u16], u16, usize)]) {
    let sink = obedient_sink().await;
    let relay =
        Blocks { pipe: "retry {\nattempts = 2\nbackoff = \"1ms\"\n}", ..output(fields) }.start(&sink.url("/")).await;
    for &(statuses, answer, attempts) in cases {
        for status in statuses {
            // Three failures in a row would have the destination taken for down, and called less.
            relay.send("200").await;
            let before = sink.requests().len();
            let outcome = (relay.send(status.to_string()).await, sink.requests().len() - before);
            assert_eq!(outcome, (answer, attempts), "for {status}");
        }
    }
}

#[tokio::test]
async fn statuses_are_classified_and_redirects_not_followed() {
    let transient = [401, 403, 408, 425, 429, 500, 501, 503];
    let permanent = [301, 302, 304, 307, 400, 404, 409, 410, 422];
    assert_outcomes("", &[(&[200, 201, 204], 200, 1), (&transient, 503, 2), (&permanent, 502, 1)]).await;
}

#[tokio::test]
async fn ok_status_and_retry_status_move_a_status_to_another_class() {
    let cases: [(&[u16], _, _); 3] = [(&[200, 409, 501], 200, 1), (&[202, 404, 503], 503, 2), (&[400], 502, 1)];
    assert_outcomes("ok_status = [409, 501]\nretry_status = [202, 404]", &cases).await;
}

#[tokio::test]
async fn retry_after_is_obeyed_in_both_forms() {
    let sink = Sink::scripted(|request| async move {
        match request.index {
            0 => Answer::status(429).header("retry-after", "1"),
            1 => Answer::status(503)
                .header("retry-after", &httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(2))),
            _ => Answer::ok(),
        }
    })
    .await;
    let relay = Blocks::default().start(&sink.url("/")).await;
    assert_eq!(relay.send("x").await, 200);

    let requests = sink.requests();
    assert_eq!(requests.len(), 3);
    for pair in requests.windows(2) {
        assert!(pair[1].at - pair[0].at >= Duration::from_millis(950));
        assert_eq!(pair[0].header("idempotency-key"), pair[1].header("idempotency-key"));
    }
}

#[tokio::test]
async fn a_lookup_is_a_get_without_a_body() {
    let sink = Sink::scripted(|_| async { Answer::ok().json(json!({"name": "Ann"})) }).await;
    let blocks = Blocks {
        pipe: r#"enrich "user" { output = "out" }"#,
        action: r#"template = "{{ Enrich.user.name }}""#,
        ..Blocks::default()
    };
    let relay = blocks.start(&sink.url("/")).await;
    assert_eq!(status(relay.post("{}").header("content-type", "application/json")).await, 200);

    let [lookup, action] = &sink.requests()[..] else { panic!("two requests should arrive") };
    assert_eq!((&*lookup.method, lookup.text(), lookup.header("content-type")), ("GET", "", None));
    assert_eq!((&*action.method, action.text()), ("POST", "Ann"));
}

/// Answers `STATUS SIZE` with that status and a body of that size.
async fn wordy_sink() -> Sink {
    Sink::scripted(|request| async move {
        let (status, size) = request.text().split_once(' ').unwrap();
        Answer::status(status.parse().unwrap()).body(vec![b'x'; size.parse().unwrap()])
    })
    .await
}

#[tokio::test]
async fn a_failure_keeps_its_status_and_the_start_of_its_body() {
    let sink = wordy_sink().await;
    let relay = Blocks { pipe: PRINT_ERROR, ..Blocks::default() }.start(&sink.url("/")).await;

    let error = relay.failure_of("400 3").await;
    assert_eq!((&error["status"], &error["body"]), (&json!(400), &json!("xxx")));
    let excerpt = relay.failure_of("400 5000000").await["body"].as_str().unwrap().len();
    assert!((1..=16 << 10).contains(&excerpt), "{excerpt}");
    assert_eq!(relay.send("200 40000000").await, 200, "a reply that nobody reads may have any size");
}

#[tokio::test]
async fn a_reply_that_is_read_is_capped() {
    let sink = wordy_sink().await;
    let relay =
        Blocks { pipe: &format!("respond {{}}\n{PRINT_ERROR}"), ..Blocks::default() }.start(&sink.url("/")).await;

    assert_eq!(answer(relay.post("200 3000000")).await.bytes().await.unwrap().len(), 3_000_000);
    assert!(relay.failure_of("200 40000000").await["message"].as_str().unwrap().contains("32MiB"));
}
