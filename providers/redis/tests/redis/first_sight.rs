//! The example `first-sight`, on replicas that share a Redis.

use std::time::Duration;

use futures_util::future::join_all;
use pipe_testharness::{Answer, Gateway, Sink, free_port, server, unique};
use serde_json::json;

use crate::support::{alarm, assert_dedupes, command, post};

async fn replica(pager: &Sink) -> (Gateway, u16) {
    let port = free_port();
    let setup = Gateway::example("first-sight").env("REDIS", server("REDIS")).env("PAGER_URL", pager.url("/"));
    (setup.env("PORT", port.to_string()).start().await, port)
}

async fn stored(id: &str) -> Option<String> {
    command(&server("REDIS"), &["GET", &format!("alarms:{id}")]).await
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_key_holds_the_value_for_the_time_limit() {
    let (pager, id) = (Sink::start().await, unique("alarm"));
    let (_gateway, port) = replica(&pager).await;

    assert_dedupes(port, &pager, &id).await;
    assert_eq!(stored(&id).await.as_deref(), Some("boiler"));
    let seconds: i64 = command(&server("REDIS"), &["TTL", &format!("alarms:{id}")]).await;
    assert!((3300..=3600).contains(&seconds), "{seconds}");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn old_alarms_and_those_that_another_program_marked_are_skipped() {
    let (pager, old, marked) = (Sink::start().await, unique("old"), unique("marked"));
    let (_gateway, port) = replica(&pager).await;

    assert_eq!(
        post(port, &json!({ "id": old, "sensor": "boiler", "raised_at": 1_400_000_000_000_u64 })).await,
        Some(200)
    );
    assert_eq!(stored(&old).await, None);
    let () = command(&server("REDIS"), &["SET", &format!("alarms:{marked}"), "", "EX", "600"]).await;
    assert_eq!(post(port, &alarm(&marked)).await, Some(200));
    assert!(pager.requests().is_empty());
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_value_that_looks_like_a_claim_is_not_taken_for_one() {
    let (pager, id) = (Sink::start().await, unique("alarm"));
    let (_gateway, port) = replica(&pager).await;

    let mut odd = alarm(&id);
    odd["sensor"] = format!("\0pipe-claim:1:{:032x}", 7).into();
    for _ in 0..2 {
        assert_eq!(post(port, &odd).await, Some(200));
    }
    assert_eq!(pager.requests().len(), 1);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn two_replicas_that_get_an_alarm_at_once_deliver_it_once() {
    let pager = Sink::scripted(|_| async { Answer::ok().after(Duration::from_millis(200)) }).await;
    let ((_first, first_port), (_second, second_port)) = tokio::join!(replica(&pager), replica(&pager));

    let alarms: Vec<_> = (0..40).map(|_| alarm(&unique("alarm"))).collect();
    let statuses = join_all(alarms.iter().flat_map(|alarm| [post(first_port, alarm), post(second_port, alarm)])).await;
    assert!(statuses.iter().all(|status| *status == Some(200)), "{statuses:?}");
    assert_eq!(pager.requests().len(), alarms.len());
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_copy_that_waited_for_a_failed_delivery_is_delivered() {
    let refuse_first =
        |index| if index == 0 { Answer::status(400).after(Duration::from_secs(1)) } else { Answer::ok() };
    let (pager, id) =
        (Sink::scripted(move |request| async move { refuse_first(request.index) }).await, unique("alarm"));
    let ((_first, first_port), (_second, second_port)) = tokio::join!(replica(&pager), replica(&pager));

    let alarm = alarm(&id);
    let copy = async {
        pager.wait_for(1).await;
        post(second_port, &alarm).await
    };
    assert_eq!(tokio::join!(post(first_port, &alarm), copy), (Some(502), Some(200)));
    assert_eq!(post(first_port, &alarm).await, Some(200));
    assert_eq!((pager.requests().len(), pager.accepted().len()), (2, 1));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_claim_is_renewed_until_its_process_is_killed_and_then_a_copy_is_delivered() {
    let pager =
        Sink::scripted(|request| async move { if request.index == 0 { Answer::hang() } else { Answer::ok() } }).await;
    let ((mut doomed, doomed_port), (_survivor, port)) = tokio::join!(replica(&pager), replica(&pager));

    let id = unique("alarm");
    let alarm = alarm(&id);
    let kill = async {
        pager.wait_for(1).await;
        assert!(stored(&id).await.unwrap().starts_with("\0pipe-claim:1:"));
        let expiry = async || command::<i64>(&server("REDIS"), &["PEXPIRETIME", &format!("alarms:{id}")]).await;
        let first = expiry().await;
        pipe_testharness::eventually("the claim to be renewed", async || expiry().await > first).await;
        doomed.kill().await;
    };
    assert_eq!(tokio::join!(post(doomed_port, &alarm), kill).0, None);

    for _ in 0..2 {
        assert_eq!(post(port, &alarm).await, Some(200));
    }
    assert_eq!(pager.accepted().len(), 1);
}
