//! `graph`, `health` and `completions`.

use pipe_testharness::{Gateway, free_port, isolated, pipe, pipe_command, run};

use crate::shop::{Shop, admin_address};

#[tokio::test]
async fn graph_has_names_as_text_and_no_address() {
    let folder = tempfile::tempdir().unwrap();
    let config = r#"
        input "stdin" "end" {}
        output "http" "user_api" { url = "http://ada:hunter2@127.0.0.1:1/users?key=hunter2" }
        output "stdout" "a\"] <b>`c`" {}
        pipe "_all_" {
          input = "end"
          enrich "user" { output = "user_api" }
          action { output = "user_api" }
          on_fail { output = "a\"] <b>`c`" }
        }"#;
    std::fs::write(folder.path().join("pipe.hcl"), config).unwrap();
    let graph = run(pipe_command().arg("graph").arg(folder.path()), "").await.success();
    let expected = r##"flowchart LR
  input0(["end (stdin)"])
  output0(["user_api (http)"])
  output1(["a#34;#93; #60;b#62;#96;c#96; (stdout)"])
  pipe0["#95;all_"]
  input0 --> pipe0
  pipe0 <-.->|enrich| output0
  pipe0 -->|action| output0
  pipe0 -.->|on_fail| output1
"##;
    assert_eq!(graph, expected);
}

#[tokio::test]
async fn health_follows_the_gateway() {
    let mut shop = Shop::open().await;
    let address = admin_address(&shop.gateway);
    for spelling in [&address, &address.replace("127.0.0.1", "0.0.0.0"), &address.replace("127.0.0.1", "")] {
        assert_eq!(run(pipe_command().arg("health").env("PIPE_ADMIN", spelling), "").await.success(), "healthy\n");
    }
    assert_eq!(pipe(["health", "--ready", "--admin", &address]).await.success(), "ready\n");
    shop.gateway.stop().await;
    for address in [address.as_str(), "off"] {
        let finished = pipe(["health", "--admin", address]).await;
        assert_eq!(finished.code, Some(1));
        assert!(finished.stderr.contains("--admin"), "{finished:?}");
    }
}

#[tokio::test]
async fn health_gives_up_on_a_port_that_never_answers() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let finished = pipe(["health", "--admin", &silent.local_addr().unwrap().to_string()]).await;
    assert_eq!(finished.code, Some(1));
    assert!(finished.stderr.contains("timed out"), "{finished:?}");
}

#[tokio::test]
async fn a_gateway_whose_broker_is_down_is_healthy_but_not_ready() {
    let gateway = Gateway::with(format!(
        r#"
        input "nats" "events" {{
          server  = "nats://127.0.0.1:{}"
          subject = "events"
        }}
        output "discard" "nowhere" {{}}
        pipe "drop" {{
          input = "events"
          action {{ output = "nowhere" }}
        }}"#,
        free_port()
    ))
    .spawn();
    gateway.wait_for_log("down").await;
    let address = admin_address(&gateway);
    pipe(["health", "--admin", &address]).await.success();
    let finished = pipe(["health", "--ready", "--admin", &address]).await;
    assert_eq!(finished.code, Some(1));
    assert!(finished.stderr.contains("events"), "{finished:?}");
}

#[tokio::test]
async fn bash_completes_commands() {
    let script = pipe(["completions", "bash"]).await.success();
    let typing = r#"COMP_WORDS=(pipe gr) COMP_CWORD=1; _pipe pipe gr pipe; echo "${COMPREPLY[@]}""#;
    assert_eq!(run(&mut isolated("bash"), format!("{script}\n{typing}")).await.success(), "graph\n");
}
