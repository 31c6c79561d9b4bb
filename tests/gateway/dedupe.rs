use std::time::Duration;

use futures_util::future::join_all;
use pipe_testharness::{Answer, Sink, eventually};

use crate::support::{Webhook, filter, output, pipe};

#[tokio::test]
async fn the_first_of_each_key_is_delivered_in_order() {
    let mut random = fastrand::Rng::with_seed(1);
    let ids: Vec<u32> = (0..5000).map(|_| random.u32(..2000)).collect();
    let mut seen = std::collections::HashSet::new();
    let lines = |ids: &mut dyn Iterator<Item = &u32>| ids.map(|id| format!("{id}\n")).collect::<String>();
    let printed = filter(pipe("dedupe { key = \"{{ JSON }}\" }\naction { output = \"out\" }"), lines(&mut ids.iter()))
        .await
        .success();
    assert_eq!(printed, lines(&mut ids.iter().filter(|id| seen.insert(**id))));
}

#[tokio::test]
async fn a_copy_waits_for_the_first_and_is_delivered_if_that_fails() {
    let sink = Sink::scripted(|request| async move {
        Answer::status(if request.index == 0 { 400 } else { 200 }).after(Duration::from_millis(200))
    })
    .await;
    let webhook =
        Webhook::start(output("api", &sink) + &pipe("dedupe { key = \"{{ Raw }}\" }\naction { output = \"api\" }"))
            .await;
    let mut statuses: Vec<u16> =
        join_all((0..10).map(|_| webhook.post("same"))).await.iter().map(|answer| answer.0).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 200, 200, 200, 200, 200, 200, 200, 200, 502]);
    assert_eq!((sink.requests().len(), sink.accepted().len()), (2, 1));
    assert_eq!(webhook.gateway.metric("pipe_handler_message_duplicates_total", &[]).await, 8.0);
}

#[tokio::test]
async fn a_failure_that_on_fail_took_leaves_the_key_unseen() {
    let sink =
        Sink::scripted(|request| async move { Answer::status(if request.index == 0 { 400 } else { 200 }) }).await;
    let stages = "dedupe { key = \"{{ Raw }}\" }\naction { output = \"api\" }\non_fail { output = \"out\" }";
    assert_eq!(filter(output("api", &sink) + &pipe(stages), "a\na\na").await.success(), "a\n");
    assert_eq!((sink.requests().len(), sink.accepted().len()), (2, 1));
}

#[tokio::test]
async fn a_key_is_forgotten_after_its_window() {
    let webhook =
        Webhook::start(pipe("dedupe {\nkey = \"{{ Raw }}\"\nwindow = \"200ms\"\n}\naction { output = \"out\" }")).await;
    eventually("a second delivery", async || webhook.post("a").await.0 == 200 && webhook.gateway.stdout() == "a\na\n")
        .await;
}

#[tokio::test]
async fn early_eviction_is_counted() {
    let webhook =
        Webhook::start(pipe("dedupe {\nkey = \"{{ Raw }}\"\nmax_keys = 2\n}\naction { output = \"out\" }")).await;
    for body in ["a", "b", "c", "c", "a"] {
        webhook.post(body).await;
    }
    assert_eq!(webhook.gateway.wait_for_lines(4).await, ["a", "b", "c", "a"]);
    assert_eq!(webhook.gateway.metric("pipe_dedupe_evicted_total", &[]).await, 2.0);
}
