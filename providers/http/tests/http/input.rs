//! Routing, what templates see of a request, and what callers are answered.

use pipe_testharness::{Answer, Gateway, Sink, free_port, http_client};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::support::*;

#[tokio::test]
async fn inputs_share_a_port_by_path_and_method() {
    let port = free_port();
    let route = |name: &str, fields: &str| {
        format!(
            "input \"http\" \"{name}\" {{\nport = {port}\n{fields}\n}}\n\
             pipe \"{name}\" {{\ninput = \"{name}\"\nrespond {{ template = \"{name}\" }}\n}}\n"
        )
    };
    let gateway = Gateway::start(
        route("create", "path = \"/users/{id}\"")
            + &route("change", "path = \"/users/{name}\"\nmethod = [\"put\", \"PATCH\"]")
            + &route("me", "path = \"/users/me\"\nprotocol = \"http\"\nserver = \"localhost\""),
    )
    .await;
    let client = http_client();
    let call = |method: &str, path| client.request(method.parse().unwrap(), format!("http://127.0.0.1:{port}{path}"));

    for (method, path, name) in
        [("POST", "/users/7", "create"), ("PUT", "/users/7", "change"), ("POST", "/users/me", "me")]
    {
        assert_eq!(answer(call(method, path)).await.text().await.unwrap(), name);
    }
    assert_eq!(status(call("GET", "/_health")).await, 200);
    refusal(call("POST", "/users"), 404).await;
    let wrong_method = answer(call("GET", "/users/7")).await;
    assert_eq!(wrong_method.status(), 405);
    let mut allowed: Vec<_> = wrong_method.headers()["allow"].to_str().unwrap().split(", ").collect();
    allowed.sort_unstable();
    assert_eq!(allowed, ["PATCH", "POST", "PUT"]);
    assert!(gateway.admin("/metrics").await.contains("status=\"405\""));
}

#[tokio::test]
async fn templates_see_the_path_query_form_and_headers() {
    let action = r#"template = "{\"meta\": {{ Meta }}, \"name\": {{ Form.name }}, \"tag\": {{ Headers['X-Tag'] }}}""#;
    let (relay, sink) = Blocks { action, ..input(r#"path = "/café/{id}/{*rest}""#) }.with_sink().await;

    let request = relay.client.post(relay.url("/café/a%20b/x/y?q=1+2&q=3&empty")).header("x-tag", "red");
    assert_eq!(status(request.body("name=Zo%C3%AB")).await, 200);
    let meta = json!({
        "input": "in",
        "tombstone": false,
        "method": "POST",
        "path": "/caf%C3%A9/a%20b/x/y",
        "params": {"id": "a b", "rest": "x/y"},
        "query": {"q": "1 2", "empty": ""},
        "remote_addr": "127.0.0.1",
    });
    assert_eq!(sink.requests()[0].json(), json!({"meta": meta, "name": "Zoë", "tag": "red"}));
}

#[tokio::test]
async fn equal_requests_get_distinct_ids_across_restarts() {
    let (mut relay, sink) = Blocks::default().with_sink().await;
    for _ in 0..2 {
        assert_eq!([relay.send("same").await, relay.send("same").await], [200, 200]);
        relay.gateway.restart().await;
        relay.client = http_client();
    }
    let ids: std::collections::HashSet<_> =
        sink.requests().iter().map(|sent| sent.headers["idempotency-key"].clone()).collect();
    assert_eq!(ids.len(), 4);
}

#[tokio::test]
async fn the_status_tells_what_became_of_the_message() {
    let sink = obedient_sink().await;
    let blocks = Blocks { action: r#"template = "{{ JSON.status }}""#, pipe: ONE_ATTEMPT, ..Blocks::default() };
    let relay = blocks.start(&sink.url("/")).await;

    assert_eq!(relay.send(r#"{"status": 204}"#).await, 200);
    refusal(relay.post("{"), 400).await;
    assert!(refusal(relay.post("{}"), 422).await.contains("status"));
    assert!(!refusal(relay.post(r#"{"status": 418}"#), 502).await.contains("418"));
    let unavailable = answer(relay.post(r#"{"status": 500}"#)).await;
    assert_eq!(unavailable.status(), 503);
    assert!(unavailable.headers()["retry-after"].to_str().unwrap().parse::<u32>().unwrap() >= 1);
}

#[tokio::test]
async fn respond_shapes_the_answer_from_the_reply() {
    let sink = Sink::scripted(|_| async { Answer::ok().json(json!({"id": 7})) }).await;
    let pipe = "respond {\nstatus = 201\nheaders = { Location = \"/orders/{{ JSON.id }}\" }\n}";
    let relay = Blocks { pipe, ..Blocks::default() }.start(&sink.url("/")).await;

    let response = answer(relay.post("{}")).await;
    assert_eq!(response.status(), 201);
    assert_eq!(response.headers()["location"], "/orders/7");
    assert_eq!(response.headers()["content-type"], "application/json");
    assert_eq!(response.text().await.unwrap(), r#"{"id":7}"#);
}

#[tokio::test]
async fn credentials_are_checked_and_then_removed() {
    let blocks = Blocks {
        input: "auth_basic {\nuser = \"ann\"\npassword = \"pass:word\"\n}\nauth_bearer { token = \"sesame\" }",
        output: r#"forward_headers = ["Authorization"]"#,
        ..Blocks::default()
    };
    let (relay, sink) = blocks.with_sink().await;

    let challenge = answer(relay.post("no")).await;
    assert_eq!(challenge.status(), 401);
    assert!(challenge.headers()["www-authenticate"].to_str().unwrap().starts_with("Basic"));
    refusal(relay.post("no").basic_auth("ann", Some("pass:wor")), 401).await;
    refusal(relay.post("no").bearer_auth("sesame2"), 401).await;
    refusal(relay.post("no").header("authorization", "Basic sesame"), 401).await;
    assert_eq!(status(relay.post("yes").basic_auth("ann", Some("pass:word"))).await, 200);
    assert_eq!(status(relay.post("yes").header("authorization", "bearer sesame")).await, 200);

    let arrived: Vec<_> =
        sink.requests().iter().map(|sent| (sent.text().to_owned(), sent.header("authorization").is_some())).collect();
    assert_eq!(arrived, [("yes".into(), false), ("yes".into(), false)]);
}

#[tokio::test]
async fn gzip_is_expanded_and_other_encodings_are_refused() {
    let (relay, sink) = output(r#"forward_headers = "content-encoding""#).with_sink().await;
    let text = "0123456789".repeat(30_000);
    let packed = [gzip(text.as_bytes()), gzip(b" and a second member")].concat();

    refusal(relay.post(packed[..packed.len() - 3].to_vec()).header("content-encoding", "gzip"), 400).await;
    refusal(relay.post("x").header("content-encoding", "br"), 415).await;
    assert_eq!(status(relay.post(packed).header("content-encoding", "GZIP")).await, 200);

    let [arrived] = &sink.requests()[..] else { panic!("one request should arrive") };
    assert!(arrived.text() == text + " and a second member");
    assert_eq!(arrived.header("content-encoding"), None);
}

#[tokio::test]
async fn a_chunked_body_is_joined_and_one_cut_short_is_not_delivered() {
    let (relay, sink) = Blocks::default().with_sink().await;
    let head = "POST / HTTP/1.1\r\nhost: test\r\ntransfer-encoding: chunked\r\nexpect: 100-continue\r\n\r\n";

    for cut in [post_head(10) + "short", head.replace("expect", "other") + "3\r\none\r\n"] {
        let mut stream = relay.connect(cut).await;
        stream.shutdown().await.unwrap();
        assert!(read_head(&mut stream).await.starts_with("HTTP/1.1 400"));
    }
    let mut stream = relay.connect(head).await;
    assert!(read_head(&mut stream).await.starts_with("HTTP/1.1 100"));
    stream.write_all(b"3\r\none\r\n4\r\n two\r\n0\r\n\r\n").await.unwrap();
    stream.shutdown().await.unwrap();
    assert!(read_head(&mut stream).await.starts_with("HTTP/1.1 200"));
    assert_eq!(sink.requests().iter().map(|sent| sent.text()).collect::<Vec<_>>(), ["one two"]);
}

#[tokio::test]
async fn http2_works_without_tls() {
    let (relay, sink) = Blocks::default().with_sink().await;
    let client = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap();
    let body = vec![b'x'; 3 << 20];

    let response = answer(client.post(relay.url("/")).body(body.clone())).await;
    assert_eq!((response.version(), response.status().as_u16()), (http::Version::HTTP_2, 200));
    assert!(sink.requests()[0].body == body);
    refusal(client.post(relay.url("/elsewhere")).body(body), 404).await;
}

#[tokio::test]
async fn a_port_in_use_fails_the_run() {
    let taken = Sink::start().await;
    let mut gateway = Gateway::with(Blocks::default().config(taken.port(), &taken.url("/"))).spawn();
    assert_eq!(gateway.wait().await, Some(1));
    assert!(gateway.logs().contains("cannot listen on"));
}
