use std::time::{Duration, Instant};

use futures_util::future::join_all;
use pipe_testharness::{Answer, Gateway, Signal, Sink, eventually};

use crate::support::{Caller, Webhook, assert_contains, filter, output, output_with, pipe};

const SEND: &str = "retry { backoff = \"5ms\" }\naction { output = \"api\" }";

#[tokio::test]
async fn the_caller_learns_the_kind_of_failure_and_nothing_of_the_destination() {
    let sink =
        Sink::scripted(|request| async move { Answer::status(request.text().parse().unwrap()).body("inner workings") })
            .await;
    let stages = "retry { backoff = \"5ms\" }\naction {\noutput = \"api\"\ntemplate = \"{{ JSON.status }}\"\n}";
    let webhook = Webhook::start(output("api", &sink) + &pipe(stages)).await;
    let cases = [
        (r#"{"status": 204}"#, 200, 1),
        ("{", 400, 0),
        ("{}", 422, 0),
        (r#"{"status": 404}"#, 502, 1),
        (r#"{"status": 401}"#, 503, 3),
    ];
    for (body, status, attempts) in cases {
        let before = sink.requests().len();
        let response = webhook.caller.request(body).send().await.unwrap();
        assert_eq!((response.status().as_u16(), sink.requests().len() - before), (status, attempts), "{body}");
        assert_eq!(response.headers().contains_key("retry-after"), status == 503);
        let text = response.text().await.unwrap();
        assert!(!text.contains("inner") && !text.contains(&sink.port().to_string()), "{text}");
    }
}

#[tokio::test]
async fn a_retry_obeys_retry_after_and_keeps_its_idempotency_key() {
    let sink = Sink::scripted(|request| async move {
        if request.index == 0 { Answer::status(429).header("retry-after", "1") } else { Answer::ok() }
    })
    .await;
    filter(output("api", &sink) + &pipe(SEND), "same\nsame").await.success();
    let requests = sink.requests();
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(1));
    let keys: Vec<_> = requests.iter().map(|request| request.header("idempotency-key").unwrap()).collect();
    assert!(keys[0] == keys[1] && keys[1] != keys[2], "{keys:?}");
}

#[tokio::test]
async fn only_the_failed_action_is_repeated() {
    let (steady, flaky) = (
        Sink::start().await,
        Sink::scripted(|request| async move { Answer::status(if request.index < 2 { 500 } else { 200 }) }).await,
    );
    let config = output("steady", &steady)
        + &output("api", &flaky)
        + &pipe(&format!("action {{ output = \"steady\" }}\n{SEND}"));
    filter(config, "x").await.success();
    assert_eq!((steady.requests().len(), flaky.requests().len()), (1, 3));
}

#[tokio::test]
async fn a_message_is_acknowledged_only_when_every_pipe_is_done_with_it() {
    let sink =
        Sink::scripted(|request| async move { Answer::status(if request.text() == "bad" { 400 } else { 200 }) }).await;
    let second = "pipe \"q\" {\ninput = \"in\"\naction { output = \"out\" }\n}";
    let webhook = Webhook::start(output("api", &sink) + &pipe(SEND) + second).await;
    assert_eq!((webhook.post("good").await.0, webhook.post("bad").await.0), (200, 502));
    assert_eq!(webhook.gateway.wait_for_lines(2).await, ["good", "bad"]);
}

#[tokio::test]
async fn every_bad_line_is_reported_and_the_run_exits_with_1() {
    let lines = "{\"n\": 1}\n".to_owned() + &"oops\n".repeat(20) + "{\"n\": 2}\n";
    let finished = filter(pipe("action {\noutput = \"out\"\ntemplate = \"{{ JSON.n }}\"\n}"), lines).await;
    assert_eq!((finished.code, finished.stdout.as_str()), (Some(1), "1\n2\n"));
    (2..=21).for_each(|line| assert_contains(&finished.stderr, &format!("line {line}:")));
}

#[tokio::test]
async fn repeated_errors_are_logged_a_few_times_and_then_counted() {
    let mut webhook = Webhook::start(pipe("when = \"JSON.n\"\naction { output = \"out\" }")).await;
    join_all((0..100).map(|_| webhook.post("oops"))).await;
    webhook.gateway.stop().await;
    assert!(webhook.gateway.logs().lines().count() < 30);
    assert_contains(&webhook.gateway.logs(), "more times");
}

#[tokio::test]
async fn old_messages_are_skipped_by_their_own_time() {
    let now = jiff::Timestamp::now();
    let fresh = [
        format!("\"{now}\""),
        now.as_second().to_string(),
        now.as_millisecond().to_string(),
        now.as_microsecond().to_string(),
        now.as_nanosecond().to_string(),
    ];
    let stale = ["\"2001-01-01T00:00:00+02:00\"", "1000000000", "1000000000000", "\"yesterday\""].map(String::from);
    let lines: Vec<String> = fresh.iter().chain(&stale).map(|at| format!("{{\"at\":{at}}}")).collect();
    let finished = filter(
        pipe("expiration = \"1h\"\ntimestamp = \"{{ JSON.at }}\"\naction { output = \"out\" }"),
        lines.join("\n"),
    )
    .await;
    assert_eq!(finished.stdout.lines().collect::<Vec<_>>(), lines[..5]);
    assert_eq!(finished.code, Some(1));
    assert_contains(&finished.stderr, "line 9: timestamp");
}

#[tokio::test]
async fn an_input_holds_no_more_than_its_window() {
    let sink = Sink::scripted(|_| async { Answer::hang() }).await;
    let config = "input \"stdin\" \"in\" { max_in_flight = 7 }\n".to_owned()
        + &output("api", &sink)
        + &pipe(&format!("order_by = false\n{SEND}"));
    let mut gateway = Gateway::start(config).await;
    gateway.write_stdin("x\n".repeat(100)).await;
    sink.wait_for(7).await;
    assert_eq!(gateway.metric("pipe_input_received_total", &[]).await, 7.0);
}

#[tokio::test]
async fn an_output_keeps_to_its_concurrency_and_rate() {
    let sink = Sink::scripted(|_| async { Answer::ok().after(Duration::from_millis(50)) }).await;
    for (limit, least) in [("concurrency = 2", 250), ("rate_limit = \"20/s\"", 440)] {
        let started = Instant::now();
        filter(output_with("api", &sink, limit) + &pipe(&format!("order_by = false\n{SEND}")), "x\n".repeat(10))
            .await
            .success();
        assert!(started.elapsed() >= Duration::from_millis(least), "{limit}");
    }
}

#[tokio::test]
async fn an_attempt_that_hangs_times_out_and_is_retried() {
    let sink =
        Sink::scripted(|request| async move { if request.index == 0 { Answer::hang() } else { Answer::ok() } }).await;
    filter(output_with("api", &sink, "timeout = \"1s\"") + &pipe(SEND), "x").await.success();
    assert_eq!(sink.accepted().len(), 1);
}

#[tokio::test]
async fn a_stop_finishes_what_is_in_flight() {
    let sink = Sink::scripted(|_| async { Answer::ok().after(Duration::from_secs(1)) }).await;
    let mut webhook = Webhook::start(output("api", &sink) + &pipe(SEND)).await;
    let stop = async {
        sink.wait_for(1).await;
        webhook.gateway.signal(Signal::SIGTERM);
        eventually("readiness to end", async || !webhook.gateway.is_ready().await).await;
    };
    assert_eq!(tokio::join!(webhook.post("x"), stop).0.0, 200);
    assert_eq!(webhook.gateway.wait().await, Some(0));
}

#[tokio::test]
async fn a_stop_hands_back_at_the_timeout_what_is_still_being_retried() {
    let down = Sink::scripted(|_| async { Answer::status(503) }).await;
    let config = |sink| {
        let stages = "retry { attempts = \"forever\" }\naction { output = \"api\" }";
        "input \"file\" \"in\" { path = \"in.log\" }\n".to_owned() + &output("api", sink) + &pipe(stages)
    };
    let mut gateway =
        Gateway::with(config(&down)).file("in.log", "one\ntwo\n").args(["--shutdown-timeout", "300ms"]).start().await;
    down.wait_for(1).await;
    assert_eq!(gateway.stop().await, Some(0));

    let up = Sink::start().await;
    gateway.write("pipe.hcl", config(&up));
    gateway.restart().await;
    assert_eq!(up.wait_for(2).await.iter().map(|request| request.text()).collect::<Vec<_>>(), ["one", "two"]);
}

#[tokio::test]
async fn a_caller_who_still_waits_at_the_shutdown_timeout_is_told_to_try_again() {
    let sink = Sink::scripted(|_| async { Answer::hang() }).await;
    let caller = Caller::new();
    let config = caller.with_input(output("api", &sink) + &pipe(SEND));
    let mut gateway = Gateway::with(config).args(["--shutdown-timeout", "300ms"]).start().await;
    let stop = async {
        sink.wait_for(1).await;
        gateway.stop().await
    };
    let ((status, _), exit) = tokio::join!(caller.post("x"), stop);
    assert_eq!((status, exit), (503, Some(0)));
}

#[tokio::test]
async fn a_delivery_goes_on_when_its_caller_hangs_up() {
    let sink = Sink::scripted(|_| async { Answer::ok().body("done").after(Duration::from_millis(500)) }).await;
    let webhook =
        Webhook::start(output("api", &sink) + &pipe(&format!("{SEND}\non_success {{ output = \"out\" }}"))).await;
    tokio::select! {
        _ = webhook.post("x") => panic!("answered too early"),
        _ = sink.wait_for(1) => {}
    }
    assert_eq!(webhook.gateway.wait_for_lines(1).await, ["done"]);
}

#[tokio::test]
async fn a_batch_is_retried_as_the_same_request_and_its_members_share_the_verdict() {
    for order in ["", "order_by = false"] {
        let sink = Sink::scripted(|request| async move { Answer::status([503, 502, 503][request.index]) }).await;
        let api = output_with("api", &sink, "batch {\nsize = 6\nwait = \"1m\"\n}");
        let stages =
            format!("{order}\n{SEND}\non_fail {{\noutput = \"out\"\ntemplate = \"{{{{ Error.attempts }}}}\"\n}}");
        assert_eq!(filter(api + &pipe(&stages), "1\n2\n3\n4\n5\n6\n").await.success(), "3\n".repeat(6));
        let requests = sink.requests();
        let sent: Vec<_> = requests.iter().map(|request| (request.text(), request.header("idempotency-key"))).collect();
        assert_eq!(sent, [sent[0]; 3]);
    }
}
