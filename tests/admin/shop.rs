//! The gateway that most of these tests look at.

use pipe_testharness::{Answer, Gateway, Process, Setup, Sink, free_port, http_client, pipe_command};

/// A webhook whose pipe `charge` sends each order's `note` to `billing`, which refuses a note that
/// starts with `bad` and quotes it in its answer.
pub struct Shop {
    pub gateway: Gateway,
    pub billing: Sink,
    port: u16,
    client: reqwest::Client,
}

impl Shop {
    pub async fn open() -> Self {
        Self::open_with(|setup| setup).await
    }

    pub async fn open_with(adjust: impl FnOnce(Setup) -> Setup) -> Self {
        let billing = Sink::scripted(async |request| match request.text().starts_with("note: bad") {
            true => Answer::status(400).body(request.body),
            false => Answer::ok(),
        })
        .await;
        let port = free_port();
        let config = format!(
            r#"
            input "http" "orders" {{ port = {port} }}
            output "http" "billing" {{ url = "{}" }}
            pipe "charge" {{
              input = "orders"
              action {{
                output   = "billing"
                template = "note: {{{{ JSON.note }}}}"
              }}
            }}"#,
            billing.url("/")
        );
        Self { gateway: adjust(Gateway::with(config)).start().await, billing, port, client: http_client() }
    }

    /// Gives the status of the answer.
    pub async fn order(&self, note: &str) -> u16 {
        let body = serde_json::json!({ "note": note }).to_string();
        let request = self.client.post(format!("http://127.0.0.1:{}/", self.port)).body(body);
        request.send().await.unwrap().status().as_u16()
    }

    /// `pipe tap charge`, once it is watching.
    pub async fn tap(&self, flags: &[&str]) -> Process {
        let mut command = pipe_command();
        command.args(["tap", "charge"]).args(flags).env("PIPE_ADMIN", admin_address(&self.gateway));
        let tap = Process::spawn(command);
        tap.wait_for_log("watching").await;
        tap
    }
}

pub fn admin_address(gateway: &Gateway) -> String {
    gateway.admin_url("").replace("http://", "")
}

/// A pipe `store` that holds the one line of its file, since its output is down.
pub fn stuck() -> Setup {
    let config = format!(
        r#"
        input "file" "lines" {{ path = "lines.txt" }}
        output "http" "archive" {{ url = "http://127.0.0.1:{}/" }}
        pipe "store" {{
          input = "lines"
          retry {{ attempts = 1 }}
          action {{ output = "archive" }}
        }}"#,
        free_port()
    );
    Gateway::with(config).file("lines.txt", "one\n")
}
