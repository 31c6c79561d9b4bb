use pipe_testharness::{Process, eventually, http_client, isolated, pipe, pipe_binary, within};
use serde_json::{Value, json};

use crate::shop::{Shop, admin_address};

#[tokio::test]
async fn prints_each_step_as_a_json_line() {
    let shop = Shop::open().await;
    let mut tap = shop.tap(&["--count", "2"]).await;
    shop.order("two\nlines").await;
    shop.order("bad card").await;
    assert_eq!(tap.wait().await, Some(0));

    let events: Vec<Value> = tap.stdout().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let steps: Vec<_> = events.iter().map(|event| event["step"].as_str().unwrap()).collect();
    assert_eq!(steps, ["received", "action", "delivered", "received", "action", "action", "failed"]);
    let sent = json!({
        "id": events[0]["id"], "step": "action", "output": "billing",
        "before": r#"{"note":"two\nlines"}"#, "after": "note: two\nlines",
    });
    assert_eq!(events[1], sent);
    assert!(events[5]["error"].as_str().unwrap().contains("400"), "{}", events[5]);
}

#[tokio::test]
async fn on_a_terminal_it_is_readable_and_passes_on_no_control_character() {
    let shop = Shop::open().await;
    let mut terminal = isolated("script");
    terminal.args(["-qec", r#""$PROGRAM" tap charge -n 1"#, "/dev/null"]).env("PROGRAM", pipe_binary());
    terminal.env("PIPE_ADMIN", admin_address(&shop.gateway)).env("NO_COLOR", "1").env("SHELL", "/bin/sh");
    let terminal = Process::spawn(terminal);
    eventually("the tap", async || terminal.stdout().contains("watching")).await;
    shop.order("\x1b[2Jhello").await;
    eventually("the ending", async || terminal.stdout().contains("delivered")).await;
    let screen = terminal.stdout();
    assert!(screen.contains("action → billing") && screen.contains(r"after  note: \u{1b}[2Jhello"), "{screen}");
    assert!(!screen.contains('\x1b'));
}

#[tokio::test]
async fn says_what_is_wrong_with_the_name_or_the_token() {
    let shop = Shop::open_with(|setup| setup.args(["--admin-token", "sesame"])).await;
    let admin = shop.gateway.admin_url("/");
    let locked = pipe(["tap", "charge", "--admin", &admin]).await;
    assert_eq!(locked.code, Some(1));
    assert!(locked.stderr.contains("--admin-token"), "{locked:?}");
    let unknown = pipe(["tap", "chrage", "--admin", &admin, "--admin-token", "sesame"]).await;
    assert_eq!(unknown.code, Some(2));
    assert!(unknown.stderr.contains("did you mean `charge`?"), "{unknown:?}");
}

#[tokio::test]
async fn a_stalled_watcher_misses_events_and_holds_nothing_up() {
    // More than the socket's buffers and the tap's backlog hold.
    const ORDERS: usize = 300;
    let shop = Shop::open().await;
    let mut watcher = http_client().get(shop.gateway.admin_url("/tap/charge")).send().await.unwrap();
    let note = "x".repeat(40_000);
    for _ in 0..ORDERS {
        assert_eq!(shop.order(&note).await, 200);
    }
    assert_eq!(shop.billing.accepted().len(), ORDERS);
    let mut tells_of_gap =
        async || String::from_utf8_lossy(&watcher.chunk().await.unwrap().unwrap()).contains("missed");
    within("the gap", async { while !tells_of_gap().await {} }).await;
}

#[tokio::test]
async fn ends_when_the_gateway_stops() {
    let mut shop = Shop::open().await;
    let mut tap = shop.tap(&[]).await;
    assert_eq!(shop.gateway.stop().await, Some(0));
    assert_eq!(tap.wait().await, Some(1));
}
