//! Whole routes through JetStream, down to their metrics.

use pipe_testharness::{Answer, Gateway, Sink, free_port, program, run, unique};
use serde_json::json;
use tokio::process::Command;

use crate::support::{Nats, copy, post};

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_webhook_goes_through_jetstream_to_a_service() {
    let (nats, subject, port) = (Nats::shared().await, unique("orders"), free_port());
    let service = Sink::scripted(|request| async move {
        let order = request.json()["order"].clone();
        if order == 2 { Answer::status(422) } else { Answer::ok().json(json!({ "booked": order })) }
    })
    .await;
    let config = r#"
        input "http" "webhook" { port = env("PORT") }
        output "nats_queue" "store" {
          server = env("NATS")
          queue  = env("SUBJECT")
        }
        input "nats_queue" "stored" {
          server = env("NATS")
          queue  = env("SUBJECT")
        }
        output "http" "service" { url = env("SERVICE") }
        output "stdout" "log" {}

        pipe "accept" {
          input = "webhook"
          action {
            output   = "store"
            template = "{\"order\": {{ JSON.id }}, \"note\": \"{{ JSON.note }}\"}"
          }
        }
        pipe "book" {
          input = "stored"
          action { output = "service" }
          on_success {
            output   = "log"
            template = "booked {{ JSON.booked }}"
          }
          on_fail {
            output   = "log"
            template = "refused {{ JSON.order }} with {{ Error.status }}"
          }
        }
    "#;
    let setup = Gateway::with(config).env("NATS", &nats.url).env("SUBJECT", &subject);
    let mut gateway = setup.env("PORT", port.to_string()).env("SERVICE", service.url("/")).start().await;

    let note = "a \"quote\", a \\ and a\nbreak <🚀>";
    for id in 1..=3 {
        assert_eq!(post(port, "/", json!({ "id": id, "note": note })).await.0, 200);
    }
    let mut lines = gateway.wait_for_lines(3).await;
    lines.sort();
    assert_eq!(lines, ["booked 1", "booked 3", "refused 2 with 422"]);
    assert!(service.requests().iter().all(|request| request.json()["note"] == note));
    assert_eq!(gateway.stop().await, Some(0));

    let counts = [
        ("action.publish.success", "pipe:accept", 3),
        ("action.publish.success", "pipe:book", 2),
        ("action.publish.failed", "pipe:book", 1),
        ("success.publish.success", "pipe:book", 2),
        ("fail.publish.success", "pipe:book", 1),
    ];
    for (name, tag, count) in counts {
        let name = format!("pipe.handler.message.{name}");
        assert_eq!(gateway.statsd().wait_for(&name, &[tag], count).await, count, "{name} {tag}");
    }
    let consumer = nats.stream_of(&subject).await.consumer_info("stored").await.unwrap();
    assert_eq!((consumer.ack_floor.stream_sequence, consumer.num_ack_pending), (3, 0));
}

#[tokio::test]
#[ignore = "needs NATS"]
async fn a_configuration_of_the_go_pipe_runs() {
    let (nats, subject) = (Nats::shared().await, unique("photos"));
    let service =
        Sink::scripted(|request| async move { Answer::status(if request.json()["photo"] == "" { 400 } else { 200 }) })
            .await;
    let outcomes = Sink::start().await;
    let config = r#"
input "nats_queue" "camera" {
  server = "NATS_URL"
  cluster_id = "photo-cluster"
  queue = "SUBJECT"
}

output "http" "album" {
  protocol = "http"
  server = "localhost"
  port = SERVICE_PORT
  path = "/photos"
}

output "http" "success" { url = "OUTCOMES/success" }
output "http" "fail" { url = "OUTCOMES/fail" }

pipe "share_photos" {
  input = "camera"
  expiration = "1h"

  action {
    output = "album"
    template = <<EOF
      {
        "caption": "Fresh from the bird feeder",
        "photo": "{{ .JSON.Data }}"
      }
    EOF

  }

  on_success {
    output = "success"
  }

  on_success {
    output = "success"
  }

  on_fail {
    output = "fail"
  }
}
"#;
    let config = config.replace("NATS_URL", &nats.url).replace("SUBJECT", &subject);
    let config = config.replace("SERVICE_PORT", &service.port().to_string()).replace("OUTCOMES", &outcomes.url(""));
    let _gateway = Gateway::start(config).await;

    nats.store(&subject, r#"{"Data": "cm9iaW4="}"#).await;
    outcomes.wait_for(2).await;
    let request = &service.requests()[0];
    assert_eq!(request.path, "/photos");
    assert_eq!(request.json(), json!({ "caption": "Fresh from the bird feeder", "photo": "cm9iaW4=" }));

    nats.store(&subject, r#"{"Data": ""}"#).await;
    let outcomes = outcomes.wait_for(3).await;
    assert_eq!(outcomes.iter().map(|request| &request.path).collect::<Vec<_>>(), ["/success", "/success", "/fail"]);
    assert_eq!(outcomes[2].text(), r#"{"Data": ""}"#);
}

#[tokio::test]
#[ignore = "needs NATS and its CLI"]
async fn the_nats_cli_writes_and_reads_what_the_gateway_does() {
    let (nats, from, to) = (Nats::shared().await, unique("from"), unique("to"));
    let home = tempfile::TempDir::new().unwrap();
    let cli = async |args: &[&str]| {
        let mut command = Command::new(program("nats-cli"));
        command.env_clear().env("HOME", home.path()).args(["--server", &nats.url, "--timeout", "60s"]).args(args);
        run(&mut command, "").await.success()
    };
    let _gateway = Gateway::start(nats.queue("input", &from, "") + &nats.queue("output", &to, "") + &copy("")).await;

    cli(&["publish", "--jetstream", "--header", "tenant:acme", "--header", "pipe-key:k1", &from, "hello"]).await;
    nats.stored(&to, 1).await;
    let shown = cli(&["stream", "get", &to, "1"]).await;
    for expected in ["hello", "tenant: acme", "pipe-key: k1", "Nats-Msg-Id: "] {
        assert!(shown.contains(expected), "{expected:?} is not in {shown}");
    }
}
