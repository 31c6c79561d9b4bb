//! Who sees message contents, and the server's limits.

use pipe_testharness::{Gateway, eventually, free_port, http_client, pipe, within};
use reqwest::Response;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::shop::{Shop, admin_address, stuck};

async fn get(gateway: &Gateway, path: &str, header: (&str, &str)) -> Response {
    http_client().get(gateway.admin_url(path)).header(header.0, header.1).send().await.unwrap()
}

/// The status of a tap, having checked that `/status` shows error texts to the same callers.
async fn tap_status(shop: &Shop, header: (&str, &str)) -> u16 {
    let tap = get(&shop.gateway, "/tap/charge", header).await.status();
    let page = get(&shop.gateway, "/status", header).await.text().await.unwrap();
    assert_eq!(page.contains("(text withheld)"), !tap.is_success(), "{header:?}: {page}");
    assert!(tap.is_success() || !page.contains("bad card"), "{header:?}: {page}");
    tap.as_u16()
}

#[tokio::test]
async fn on_loopback_contents_need_a_loopback_host_name() {
    let shop = Shop::open().await;
    assert_eq!(shop.order("bad card").await, 502);
    for host in ["localhost", "LOCALHOST:9999", "127.0.0.1:1", "[::1]:9999"] {
        assert_eq!(tap_status(&shop, ("host", host)).await, 200, "{host}");
    }
    for host in ["example.test", "localhost.example.test", "127.0.0.1.example.test:9999", "0.0.0.0"] {
        assert_eq!(tap_status(&shop, ("host", host)).await, 403, "{host}");
    }
}

#[tokio::test]
async fn a_token_is_needed_on_loopback_too() {
    let shop = Shop::open_with(|setup| setup.env("PIPE_ADMIN_TOKEN", "sesame\n")).await;
    assert_eq!(shop.order("bad card").await, 502);
    assert_eq!(tap_status(&shop, ("authorization", "Bearer sesame")).await, 200);
    assert_eq!(tap_status(&shop, ("host", "localhost")).await, 401);
    for wrong in ["Bearer sesam", "Bearer sesame2", "Bearer ", "sesame"] {
        assert_eq!(tap_status(&shop, ("authorization", wrong)).await, 401, "{wrong}");
    }
    for path in ["/", "/health", "/ready", "/metrics"] {
        assert_eq!(get(&shop.gateway, path, ("host", "example.test")).await.status(), 200, "{path}");
    }
}

#[tokio::test]
async fn on_every_interface_nobody_sees_contents_without_a_token() {
    let port = free_port();
    let gateway = stuck().args(["--admin", &format!(":{port}"), "--admin-token", " "]).spawn();
    gateway.wait_for_log("is held").await;
    let request = http_client().get(format!("http://127.0.0.1:{port}/tap/store")).bearer_auth("");
    let response = request.send().await.unwrap();
    assert_eq!(response.status(), 403);
    assert!(response.text().await.unwrap().contains("--admin-token"));
}

#[tokio::test]
async fn ready_names_what_is_stuck_to_anyone_but_says_why_only_to_the_trusted() {
    let gateway = stuck().start().await;
    let trusted = eventually("a held message", async || {
        Some(gateway.admin("/ready").await).filter(|page| page.contains(r#""held_count":1"#))
    })
    .await;
    assert!(trusted.contains("refused"), "{trusted}");
    let open = get(&gateway, "/ready", ("host", "example.test")).await.text().await.unwrap();
    assert!(open.contains("lines.txt") && open.contains("archive") && !open.contains("refused"), "{open}");
}

#[tokio::test]
async fn stalled_clients_are_cut_off_and_lock_nobody_out() {
    let shop = Shop::open().await;
    let address = admin_address(&shop.gateway);
    // No timeout ends a tap, so only the cap can.
    let mut oldest = get(&shop.gateway, "/tap/charge", ("host", "localhost")).await;
    let connect = async |_| {
        let mut socket = TcpStream::connect(&address).await.unwrap();
        _ = socket.write_all(b"GET /health HTTP/1.1\r\n").await;
        socket
    };
    let mut stalled = futures_util::future::join_all((0..200).map(connect)).await;
    assert_eq!(pipe(["health", "--admin", &address]).await.success(), "healthy\n");
    within("the oldest connection to close", async { while let Ok(Some(_)) = oldest.chunk().await {} }).await;
    for socket in &mut stalled {
        _ = within("the header timeout", socket.read_to_end(&mut Vec::new())).await;
    }
}
