//! Scenarios in which the input feeds an HTTP destination that misbehaves.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::record::{Numbered, assert_key_order, numbered};
use super::rig::{WINDOW, accepted_numbers, all_accepted, into_sink, order_by_key};
use super::{Capabilities, Provider};
use crate::{Answer, Sink, eventually};

pub async fn stalled_destination<P: Provider>(_: Capabilities) {
    const COUNT: usize = 3 * WINDOW;
    let (release, released) = watch::channel(false);
    let sink = Sink::scripted(move |_| {
        let mut released = released.clone();
        async move {
            _ = released.wait_for(|&released| released).await;
            Answer::ok()
        }
    })
    .await;
    let source = P::create().await;
    let _gateway = into_sink(&source, &sink, "order_by = false").await;

    let stall = async {
        sink.wait_for(1).await;
        // Time for an input that ignores its window to show it.
        tokio::time::sleep(Duration::from_secs(2)).await;
        let held = sink.requests().len();
        assert!(held <= WINDOW, "{held} messages were in flight, with max_in_flight = {WINDOW}");
        release.send_replace(true);
    };
    let records = numbered(0..COUNT);
    tokio::join!(source.publish(&records), stall);
    all_accepted(&sink, COUNT).await;
}

pub async fn input_keeps_order<P: Provider>(capabilities: Capabilities) {
    const COUNT: usize = 150;
    let failed = Mutex::new(BTreeSet::new());
    let sink = Sink::scripted(move |request| {
        let n = Numbered::parse(&request.body).n;
        let status = if n.is_multiple_of(13) && failed.lock().insert(n) { 503 } else { 200 };
        async move { Answer::status(status).after(Duration::from_millis(n as u64 * 7 % 11)) }
    })
    .await;
    let source = P::create().await;
    let _gateway = into_sink(&source, &sink, order_by_key(capabilities)).await;

    source.publish(&numbered(0..COUNT)).await;
    all_accepted(&sink, COUNT).await;
    assert_key_order(sink.accepted().iter().map(|request| &request.body));
}

pub async fn failure_then_redelivery<P: Provider>(_: Capabilities) {
    const COUNT: usize = 20;
    const UNLUCKY: usize = 3;
    let failures = AtomicUsize::new(0);
    let sink = Sink::scripted(move |request| {
        let fails = Numbered::parse(&request.body).n == UNLUCKY && failures.fetch_add(1, SeqCst) < 2;
        async move { Answer::status(if fails { 503 } else { 200 }) }
    })
    .await;
    let source = P::create().await;
    let no_retries = "retry {\nattempts = 1\nbackoff = \"50ms\"\nmax_backoff = \"500ms\"\n}";
    let _gateway = into_sink(&source, &sink, no_retries).await;

    source.publish(&numbered(0..COUNT)).await;
    all_accepted(&sink, COUNT).await;

    let requests = sink.requests();
    let pairs: BTreeSet<_> = requests.iter().map(|sent| (sent.header("idempotency-key"), &sent.body)).collect();
    let ids: BTreeSet<_> = pairs.iter().map(|(id, _)| id).collect();
    assert_eq!(pairs.len(), COUNT, "a message changed its id when it was redelivered");
    assert_eq!(ids.len(), COUNT, "two messages share an id");
}

pub async fn delivered_once<P: Provider>(_: Capabilities) {
    const COUNT: usize = 20;
    let (source, sink) = (P::create().await, Sink::start().await);
    let mut gateway = into_sink(&source, &sink, "").await;
    source.publish(&numbered(0..COUNT)).await;
    all_accepted(&sink, COUNT).await;
    assert_eq!(gateway.stop().await, Some(0), "the gateway did not stop cleanly");
    let before = sink.requests().len();

    source.publish(&numbered(COUNT..2 * COUNT)).await;
    gateway.restart().await;
    all_accepted(&sink, 2 * COUNT).await;
    for request in &sink.requests()[before..] {
        assert!(Numbered::parse(&request.body).n >= COUNT, "{} came again after a clean stop", request.text());
    }
}

pub async fn kill_9_loses_nothing<P: Provider>(_: Capabilities) {
    kill_twice_in_mid_backlog::<P>("order_by = false").await;
}

pub async fn kill_9_keeps_order<P: Provider>(capabilities: Capabilities) {
    let sink = kill_twice_in_mid_backlog::<P>(order_by_key(capabilities)).await;
    assert_key_order(sink.accepted().iter().map(|request| &request.body));
}

/// The sink hangs after each third of the backlog, so that every kill finds messages in flight.
async fn kill_twice_in_mid_backlog<P: Provider>(pipe_fields: &str) -> Sink {
    const COUNT: usize = 300;
    let (quota, hung) = (Arc::new(AtomicUsize::new(COUNT / 3)), Arc::new(AtomicUsize::new(0)));
    let script = {
        let (quota, hung, taken) = (quota.clone(), hung.clone(), Mutex::new(BTreeSet::new()));
        move |request: crate::Request| {
            let mut taken = taken.lock();
            if taken.len() >= quota.load(SeqCst) {
                hung.fetch_add(1, SeqCst);
                return std::future::ready(Answer::hang());
            }
            taken.insert(request.body);
            std::future::ready(Answer::ok())
        }
    };
    let (source, sink) = (P::create().await, Sink::scripted(script).await);
    source.publish(&numbered(0..COUNT)).await;
    let mut gateway = into_sink(&source, &sink, pipe_fields).await;

    for next_quota in [2 * COUNT / 3, usize::MAX] {
        let is_stuck = async || hung.load(SeqCst) > 0 && accepted_numbers(&sink).len() >= quota.load(SeqCst);
        eventually("the next third of the backlog", is_stuck).await;
        gateway.kill().await;
        quota.store(next_quota, SeqCst);
        hung.store(0, SeqCst);
        gateway.restart().await;
    }
    all_accepted(&sink, COUNT).await;
    sink
}
