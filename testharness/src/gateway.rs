use std::ffi::OsStr;
use std::fs;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tokio::process::Command;

use crate::{Process, Signal, Statsd, eventually, free_port, pipe_command, repository};

const CONFIG: &str = "pipe.hcl";

/// An HTTP client that ignores proxy variables.
pub fn http_client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().expect("the client builds")
}

/// A gateway that is not running yet.
#[must_use]
pub struct Setup {
    command: Command,
    folder: TempDir,
    admin_port: u16,
    statsd: Statsd,
}

impl Setup {
    fn running(config: &Path) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let (admin_port, statsd) = (free_port(), Statsd::start());
        let mut command = pipe_command();
        command.arg("run").arg(config).current_dir(&folder);
        // As variables, so that a test's flags override them.
        command.env("PIPE_ADMIN", format!("127.0.0.1:{admin_port}"));
        command.env("PIPE_STATSD", statsd.address().to_string());
        command.env("PIPE_DATA_DIR", folder.path().join(".pipe"));
        Self { command, folder, admin_port, statsd }
    }

    /// Puts a file in the gateway's folder, where the configuration finds it by a relative path.
    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        write(&self.folder.path().join(name), contents.as_ref());
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Adds flags to `pipe run`.
    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    /// Starts it without waiting: for a gateway that should fail, end by itself or not become ready.
    pub fn spawn(self) -> Gateway {
        let Self { command, folder, admin_port, statsd } = self;
        Gateway { process: Process::spawn(command), folder, admin_port, statsd, client: http_client() }
    }

    /// Starts it and waits until it is ready.
    pub async fn start(self) -> Gateway {
        let mut gateway = self.spawn();
        gateway.wait_until_ready().await;
        gateway
    }
}

/// `pipe run` in a temporary folder, with its own admin port, StatsD collector and data directory.
/// It has every method of [`Process`] too.
pub struct Gateway {
    process: Process,
    folder: TempDir,
    admin_port: u16,
    statsd: Statsd,
    client: reqwest::Client,
}

impl Gateway {
    /// Runs a configuration and waits until it is ready.
    pub async fn start(config: impl AsRef<str>) -> Self {
        Self::with(config).start().await
    }

    pub fn with(config: impl AsRef<str>) -> Setup {
        Setup::running(Path::new(CONFIG)).file(CONFIG, config.as_ref())
    }

    /// A copy of the folder `examples/NAME`.
    pub fn example(name: &str) -> Setup {
        let setup = Setup::running(Path::new("."));
        let mut copy = std::process::Command::new("cp");
        copy.arg("-R").arg(repository().join("examples").join(name).join(".")).arg(setup.folder.path());
        assert!(copy.status().is_ok_and(|status| status.success()), "cannot copy the example {name}");
        setup
    }

    pub async fn wait_until_ready(&mut self) {
        eventually("the gateway to be ready", async || {
            assert!(self.process.is_running(), "the gateway exited before it was ready");
            self.is_ready().await
        })
        .await;
    }

    pub async fn is_ready(&self) -> bool {
        self.client.get(self.admin_url("/ready")).send().await.is_ok_and(|reply| reply.status().is_success())
    }

    /// Starts it again on the same ports and data, after a kill -9 if it is still running, and waits until it is ready.
    pub async fn restart(&mut self) {
        self.process.respawn().await;
        self.wait_until_ready().await;
    }

    /// Replaces the configuration and sends SIGHUP. The reload itself happens a moment later.
    pub fn reload(&self, config: impl AsRef<str>) {
        self.write(CONFIG, config.as_ref());
        self.signal(Signal::SIGHUP);
    }

    /// A path in the gateway's folder, which holds `pipe.hcl` and the data directory `.pipe`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        write(&self.path(name), contents.as_ref());
    }

    pub fn admin_url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.admin_port)
    }

    /// The body of a page of the admin port, whatever its status.
    pub async fn admin(&self, path: &str) -> String {
        let reply = self.client.get(self.admin_url(path)).send().await.expect("the admin port answers");
        reply.text().await.expect("the page is readable")
    }

    /// The sum of the samples in `/metrics` that have exactly this name and at least these labels.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let page = self.admin("/metrics").await;
        page.lines()
            .filter_map(|line| line.strip_prefix(name).filter(|rest| rest.starts_with(['{', ' ']))?.rsplit_once(' '))
            .filter(|(found, _)| labels.iter().all(|(label, value)| found.contains(&format!("{label}=\"{value}\""))))
            .map(|(_, value)| value.parse::<f64>().expect("a sample is a number"))
            .sum()
    }

    pub fn statsd(&self) -> &Statsd {
        &self.statsd
    }
}

fn write(path: &Path, contents: &[u8]) {
    fs::create_dir_all(path.parent().expect("the file is in a folder")).expect("the folder is made");
    fs::write(path, contents).expect("the file is written");
}

impl Deref for Gateway {
    type Target = Process;
    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Gateway {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
