//! Drives the built `pipe` binary from tests. Everything here panics with a clear message instead of returning errors.
//!
//! ```ignore
//! #[tokio::test]
//! async fn retries_a_busy_destination() {
//!     let sink = Sink::scripted(|request| async move { Answer::status(if request.index == 0 { 503 } else { 200 }) }).await;
//!     let mut gateway = Gateway::start(format!(r#"
//!         input "stdin" "lines" {{}}
//!         output "http" "api" {{ url = "{}" }}
//!         pipe "copy" {{
//!           input = "lines"
//!           action {{ output = "api" }}
//!         }}"#, sink.url("/in"))).await;
//!
//!     gateway.write_stdin("hello\n").await;
//!     assert_eq!(sink.wait_for_accepted(1).await[0].text(), "hello");
//!     assert_eq!(gateway.stop().await, Some(0));
//! }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Run a configuration | [`Gateway::start`]; [`Gateway::with`] or [`Gateway::example`] for files, variables and flags |
//! | Signal it, read its output, wait for its exit | the methods of [`Process`], which a [`Gateway`] has too |
//! | Run one command to its end | [`pipe`], [`pipe_with_stdin`]; [`pipe_command`] and [`run`] for anything else |
//! | Call it | [`http_client`], on a [`free_port`] |
//! | Be its HTTP destination | [`Sink`], [`Answer`] |
//! | Read its metrics | [`Gateway::metric`], [`Gateway::statsd`] |
//! | Wait for something | [`eventually`] |
//! | Use a shared broker | [`server`], with [`unique`] names, after `export $(testharness/servers up nats)` |
//! | Kill a broker | [`PrivateServer`]; or [`Process`] and [`program`], for settings of your own |
//! | Call an AWS emulator | [`aws::Service`], [`aws::StrictSqs`] |
//! | Speak TLS | [`TestCa`] |
//! | Call an input as the engine does, without the binary | [`direct`] |
//! | Check a provider against the rules that all share | [`conformance!`] |
//!
//! The binary is the one beside the test's own target folder, so build it first; `PIPE_BIN` names another.

pub mod aws;
mod binary;
pub mod conformance;
pub mod direct;
mod gateway;
mod names;
mod process;
mod servers;
mod sink;
mod statsd;
mod tls;
mod wait;

pub use binary::{Finished, isolated, pipe, pipe_binary, pipe_command, pipe_with_stdin, repository, run};
pub use gateway::{Gateway, Setup, http_client};
pub use names::{free_port, unique};
pub use nix::sys::signal::Signal;
pub use process::Process;
pub use servers::{PrivateServer, program, server};
pub use sink::{Answer, Request, Sink};
pub use statsd::Statsd;
pub use tls::{Identity, TestCa};
pub use wait::{PATIENCE, eventually, wait_for_port, within};
