use pipe_testharness::{Sink, TestCa};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;
use crate::tls::{SecureSink, block};

const CREDENTIALS: &str = "Basic YW5uOnNlc2FtZQ==";

#[tokio::test]
async fn plain_requests_go_to_the_proxy_unless_no_proxy_names_the_host() {
    let (proxy, sink) = (Sink::start().await, Sink::start().await);
    let variable = format!("http://ann:sesame@127.0.0.1:{}", proxy.port());
    for no_proxy in ["localhost", "127.0.0.0/8"] {
        let adjust = |setup: pipe_testharness::Setup| setup.env("http_proxy", &variable).env("NO_PROXY", no_proxy);
        assert_eq!(Blocks::default().start_with(&sink.url("/a?b=c"), adjust).await.send("x").await, 200);
    }

    let ([proxied], [direct]) = (&proxy.requests()[..], &sink.requests()[..]) else { panic!("each should get one") };
    assert_eq!((&proxied.path, proxied.header("proxy-authorization")), (&sink.url("/a?b=c"), Some(CREDENTIALS)));
    assert_eq!((&*direct.path, direct.header("proxy-authorization")), ("/a?b=c", None));
}

#[tokio::test]
async fn tls_is_tunnelled_through_the_proxy() {
    let ca = TestCa::generate();
    let sink = SecureSink::start(&ca, "h2", false).await;
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let variable = format!("http://ann:sesame@{}", proxy.local_addr().unwrap());
    let relay = output(&block("tls_config", None, Some(&ca)))
        .start_with(&sink.url(), |setup| setup.env("HTTPS_PROXY", variable))
        .await;

    let tunnel = async {
        let (mut caller, _) = proxy.accept().await.unwrap();
        let head = read_head(&mut caller).await;
        let mut server = TcpStream::connect(("127.0.0.1", sink.port)).await.unwrap();
        caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut caller, &mut server).await });
        head
    };
    let (head, status) = tokio::join!(pipe_testharness::within("a tunnel", tunnel), relay.send("x"));
    assert!(head.starts_with(&format!("CONNECT localhost:{} ", sink.port)) && head.contains(CREDENTIALS), "{head}");
    assert_eq!((status, sink.versions.lock().len()), (200, 1));
}
