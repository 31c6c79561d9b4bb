//! The spool behind an HTTP input of the binary.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use pipe_testharness::{Answer, Gateway, Sink, eventually, free_port, http_client};
use serde_json::json;

const KEYS: u64 = 8;

/// A spooled input, and a destination that is down until `recover`.
struct Rig {
    port: u16,
    client: reqwest::Client,
    sink: Sink,
    is_up: Arc<AtomicBool>,
}

impl Rig {
    async fn new() -> Self {
        let is_up = Arc::new(AtomicBool::new(false));
        let (seen_up, failed) = (is_up.clone(), Mutex::new(BTreeSet::new()));
        let sink = Sink::scripted(move |request| {
            let n = number(&request);
            let fails = !seen_up.load(SeqCst) || n.is_multiple_of(37) && failed.lock().insert(n);
            async move { Answer::status(if fails { 503 } else { 200 }) }
        });
        Self { port: free_port(), client: http_client(), sink: sink.await, is_up }
    }

    fn config(&self, spool: &str) -> String {
        format!(
            r#"
            input "http" "hooks" {{
              port = {}
              path = "/hooks"
              {spool}
            }}
            output "http" "service" {{ url = "{}" }}
            pipe "forward" {{
              input    = "hooks"
              order_by = "{{{{ JSON.key }}}}"
              retry {{ max_backoff = "200ms" }}
              action {{ output = "service" }}
            }}"#,
            self.port,
            self.sink.url("/")
        )
    }

    async fn post(&self, n: u64) -> Option<u16> {
        let body = json!({ "n": n, "key": n % KEYS, "padding": "x".repeat(1000) }).to_string();
        let reply = self.client.post(format!("http://127.0.0.1:{}/hooks", self.port)).body(body).send().await;
        reply.ok().map(|reply| reply.status().as_u16())
    }

    /// Posts from 0 on until a 503, and returns how many were accepted.
    async fn fill(&self) -> u64 {
        for n in 0..5000 {
            match self.post(n).await {
                Some(202) => {}
                Some(503) if n > 0 => return n,
                status => panic!("request {n} got {status:?}"),
            }
        }
        panic!("the spool never filled");
    }

    /// Brings the destination up, and asserts that these arrive, each key's in order.
    async fn recover(&self, accepted: impl IntoIterator<Item = u64>) {
        self.is_up.store(true, SeqCst);
        let accepted: BTreeSet<_> = accepted.into_iter().collect();
        let arrived = || self.sink.accepted().iter().map(number).collect::<Vec<_>>();
        self.sink.wait_for_accepted(accepted.len()).await;
        eventually("every accepted request", async || accepted.is_subset(&arrived().into_iter().collect())).await;
        let (mut pending, mut last) = (accepted.clone(), BTreeMap::new());
        for n in arrived().into_iter().filter(|n| pending.remove(n)) {
            assert!(last.insert(n % KEYS, n) < Some(n), "{n} came after a later message of its key");
        }
    }
}

fn number(request: &pipe_testharness::Request) -> u64 {
    request.json()["n"].as_u64().unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn twenty_kills_under_load_lose_nothing_and_keep_key_order() {
    let rig = Rig::new().await;
    let mut gateway = Gateway::start(rig.config("spool {}")).await;
    let (total, is_done) = (AtomicU64::new(0), AtomicBool::new(false));
    let send = async |key| {
        let mut accepted = Vec::new();
        for n in (key..).step_by(KEYS as usize).take_while(|_| !is_done.load(SeqCst)) {
            if rig.post(n).await == Some(202) {
                accepted.push(n);
                total.fetch_add(1, SeqCst);
            } else {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
        accepted
    };
    let kill = async {
        for round in 0..20 {
            let goal = total.load(SeqCst) + 20 + round * 7;
            eventually("more accepted requests", async || total.load(SeqCst) >= goal).await;
            gateway.restart().await;
        }
        is_done.store(true, SeqCst);
    };
    let (accepted, ()) = tokio::join!(join_all((0..KEYS).map(send)), kill);

    // Once more, in the middle of the delivery.
    rig.is_up.store(true, SeqCst);
    rig.sink.wait_for_accepted(500).await;
    gateway.restart().await;
    rig.recover(accepted.concat()).await;
}

#[tokio::test]
async fn a_full_spool_refuses_until_it_has_drained() {
    let rig = Rig::new().await;
    let _gateway = Gateway::start(rig.config(r#"spool { max_bytes = "50KiB" }"#)).await;
    let count = rig.fill().await;
    assert!((30..50).contains(&count), "{count} requests of 1 KB filled 50KiB");
    rig.recover(0..count).await;
    eventually("room in the spool", async || rig.post(count).await == Some(202)).await;
    rig.recover(0..=count).await;
}

#[tokio::test]
async fn a_full_disk_refuses_until_it_has_room() {
    let rig = Rig::new().await;
    let gateway = Gateway::start(rig.config("spool {}")).await;
    gateway.limit_file_size(Some(1_200_000)).await;
    let count = rig.fill().await;
    gateway.limit_file_size(None).await;
    eventually("room on the disk", async || rig.post(count).await == Some(202)).await;
    rig.recover(0..=count).await;
}

#[tokio::test]
async fn a_configuration_that_leaves_messages_unread_is_refused() {
    let rig = Rig::new().await;
    let setup = Gateway::with(rig.config("spool {}")).args(["--shutdown-timeout", "1s"]);
    let mut gateway = setup.start().await;
    assert_eq!(rig.post(1).await, Some(202));

    gateway.reload(rig.config(""));
    gateway.wait_for_log("unread").await;
    assert_eq!(rig.post(2).await, Some(202));
    gateway.stop().await;
    gateway.respawn().await;
    assert_eq!(gateway.wait().await, Some(2));

    gateway.write("pipe.hcl", rig.config("spool {}"));
    gateway.restart().await;
    rig.recover([1, 2]).await;
    assert_eq!(gateway.stop().await, Some(0));
    gateway.write("pipe.hcl", rig.config(""));
    gateway.restart().await;
    assert_eq!(rig.post(3).await, Some(200));
}
