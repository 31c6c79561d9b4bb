use futures_util::future::join_all;
use pipe_testharness::{Answer, Request, Sink, eventually};
use serde_json::{Value, json};

use crate::support::*;

/// Issues `token-0`, `token-1` and so on.
async fn issuer(expires_in: Value) -> Sink {
    Sink::scripted(move |request| {
        let token = json!({"access_token": format!("token-{}", request.index), "expires_in": expires_in});
        async move { Answer::ok().json(token) }
    })
    .await
}

async fn relay(issuer: &Sink, sink: &Sink, fields: &str) -> Relay {
    let url = issuer.url("/token");
    let block =
        format!("auth_oauth2 {{\ntoken_url = \"{url}\"\nclient_id = \"app\"\nclient_secret = \"s:e+c\"\n{fields}\n}}");
    Blocks { pipe: &format!("{ONE_ATTEMPT}\n{PRINT_ERROR}"), ..output(&block) }.start(&sink.url("/")).await
}

fn token_of(request: &Request) -> &str {
    request.header("authorization").unwrap().strip_prefix("Bearer ").unwrap()
}

#[tokio::test]
async fn one_token_serves_many_requests() {
    let (issuer, sink) = (issuer(json!(3600)).await, Sink::start().await);
    let relay = relay(&issuer, &sink, "scopes = [\"read\", \"write\"]\nparams = { audience = \"a&b\" }").await;
    assert_eq!(join_all((0..20).map(|_| relay.send("x"))).await, [200; 20]);

    let [asked] = &issuer.requests()[..] else { panic!("one token should be fetched") };
    assert_eq!(asked.text(), "grant_type=client_credentials&scope=read+write&audience=a%26b");
    assert_eq!(asked.header("authorization"), Some("Basic YXBwOnMlM0FlJTJCYw=="));
    assert!(sink.requests().iter().all(|sent| token_of(sent) == "token-0"));
}

#[tokio::test]
async fn a_token_is_replaced_as_it_ages() {
    let (issuer, sink) = (issuer(json!("1")).await, Sink::start().await);
    let relay = relay(&issuer, &sink, r#"client_auth = "body""#).await;
    eventually("a second token", async || {
        assert_eq!(relay.send("x").await, 200);
        token_of(&sink.requests().pop().unwrap()) != "token-0"
    })
    .await;
    let asked = &issuer.requests()[0];
    assert_eq!(asked.text(), "grant_type=client_credentials&client_id=app&client_secret=s%3Ae%2Bc");
    assert_eq!(asked.header("authorization"), None);
}

#[tokio::test]
async fn a_401_gets_one_new_token() {
    let issuer = issuer(Value::Null).await;
    let sink = Sink::scripted(|request| async move {
        let is_good = token_of(&request) == "token-1" && request.text() == "welcome";
        Answer::status(if is_good { 200 } else { 401 }).body(format!("saw {}", token_of(&request)))
    })
    .await;
    let relay = relay(&issuer, &sink, "").await;

    assert_eq!(relay.send("welcome").await, 200);
    let error = relay.failure_of("unwelcome").await;
    assert_eq!((&error["status"], &error["body"]), (&json!(401), &json!("saw ***")));
    assert_eq!(sink.requests().iter().map(token_of).collect::<Vec<_>>(), ["token-0", "token-1", "token-1", "token-2"]);
}

#[tokio::test]
async fn a_refusal_of_the_issuer_is_explained_and_nothing_is_sent() {
    let issuer = Sink::scripted(|_| async { Answer::status(400).json(json!({"error": "invalid_client"})) }).await;
    let sink = Sink::start().await;
    let error = relay(&issuer, &sink, "").await.failure_of("x").await;
    assert!(error["message"].as_str().unwrap().contains("400 (invalid_client)"), "{error}");
    assert!(sink.requests().is_empty());
}
