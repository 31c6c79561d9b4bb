//! The Rust side of `testharness/servers`.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::names::free_ports;
use crate::repository;

const PORTS_EACH: u16 = 10;

/// A line that `testharness/servers up` printed, from the environment: `server("NATS")`.
#[track_caller]
pub fn server(variable: &str) -> String {
    let Ok(address) = std::env::var(variable) else {
        let name = variable.split('_').next().unwrap_or_default().to_lowercase();
        panic!("{variable} is not set: run `export $(testharness/servers up {name})`, or use testharness/run");
    };
    address
}

/// The path of a server or tool (`nats`, `nats-cli`, `boto3`, `promtool`, ...), which is installed on first use.
pub fn program(name: &str) -> PathBuf {
    output(script().args(["install", name])).trim_end().into()
}

/// An instance of one of the servers that belongs to one test, which may kill it. It is stopped on drop.
pub struct PrivateServer {
    name: String,
    port: u16,
    settings: String,
    state: TempDir,
    addresses: HashMap<String, String>,
}

impl PrivateServer {
    /// Takes a name that `testharness/servers up` takes, and waits until the server is ready.
    pub async fn start(name: &str) -> Self {
        Self::with_settings(name, "").await
    }

    /// The same, with further lines for Kafka's `server.properties`.
    pub async fn with_settings(name: &str, settings: &str) -> Self {
        let (name, settings) = (name.into(), settings.into());
        let state = TempDir::new().expect("a temporary folder");
        let mut server = Self { name, settings, port: free_ports(PORTS_EACH), state, addresses: HashMap::new() };
        let lines = server.control("up").await;
        let pairs = lines.lines().filter_map(|line| line.split_once('='));
        server.addresses = pairs.map(|(variable, address)| (variable.into(), address.into())).collect();
        server
    }

    /// What [`server`] would give for the shared instance: `address("NATS")`.
    pub fn address(&self, variable: &str) -> &str {
        self.addresses.get(variable).unwrap_or_else(|| panic!("{} has no {variable}", self.name))
    }

    /// kill -9.
    pub async fn kill(&self) {
        self.control("kill").await;
    }

    /// Starts it again on the same ports and data, after a kill -9 if it is still running.
    pub async fn restart(&self) {
        self.control("restart").await;
    }

    async fn control(&self, action: &str) -> String {
        let mut command = self.command(action);
        tokio::task::spawn_blocking(move || output(&mut command)).await.expect("testharness/servers succeeds")
    }

    fn command(&self, action: &str) -> Command {
        let mut command = script();
        command.args([action, &self.name]);
        command.env("PIPE_SERVERS_STATE", self.state.path()).env("PIPE_SERVERS_PORT", self.port.to_string());
        command.env("PIPE_SERVERS_SETTINGS", &self.settings);
        command
    }
}

impl Drop for PrivateServer {
    fn drop(&mut self) {
        _ = self.command("down").status();
    }
}

fn script() -> Command {
    Command::new(repository().join("testharness/servers"))
}

fn output(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output().expect("testharness/servers runs");
    assert!(output.status.success(), "{command:?} failed");
    String::from_utf8_lossy(&output.stdout).into_owned()
}
