//! The programs that are measured, and how each is set up for a row.

mod bento;
mod floors;
mod pipe;
mod vector;

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use pipe_testharness::{Process, isolated};

use crate::places::{Address, Kind};
use crate::rows::Row;
use crate::work::{PASS, Work};

pub enum Contender {
    Pipe(PathBuf),
    /// Another build of pipe.
    Baseline(PathBuf),
    Vector(PathBuf),
    Bento(PathBuf),
    Nginx,
    Kcat,
}

/// Everything that a program needs to know for one run.
pub struct Job<'a> {
    pub row: &'a Row,
    pub from: Address,
    pub to: Address,
    /// A fresh name, for a consumer group and the like.
    pub name: String,
    pub folder: &'a Path,
    pub cores: String,
    pub admin_port: u16,
    pub statsd: SocketAddr,
    pub redis: Option<String>,
}

impl Contender {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Pipe(_) => "pipe",
            Self::Baseline(_) => "baseline",
            Self::Vector(_) => "Vector",
            Self::Bento(_) => "Bento",
            Self::Nginx => "nginx",
            Self::Kcat => "kcat",
        }
    }

    pub fn runs(&self, row: &Row) -> bool {
        match self {
            Self::Pipe(_) | Self::Baseline(_) => true,
            Self::Vector(_) | Self::Bento(_) => row.has_peers,
            Self::Nginx => row.has_peers && (row.from, row.to) == (Kind::Http, Kind::Http),
            Self::Kcat => row.has_peers && (row.from, row.to) == (Kind::Kafka, Kind::Kafka),
        }
    }

    /// A floor only moves the bytes.
    pub fn is_floor(&self) -> bool {
        matches!(self, Self::Nginx | Self::Kcat)
    }

    pub fn work(&self, row: &Row) -> &'static Work {
        if self.is_floor() { &PASS } else { row.work }
    }

    /// How many messages at the end of a backlog may stay in its buffers.
    pub fn holds_back(&self) -> u64 {
        if matches!(self, Self::Kcat) { 64 } else { 0 }
    }

    pub fn start(&self, job: &Job) -> Result<Running> {
        let processes = match self {
            Self::Pipe(binary) | Self::Baseline(binary) => {
                let flags = format!("run pipe.hcl --admin 127.0.0.1:{} --statsd {}", job.admin_port, job.statsd);
                job.write("pipe.hcl", pipe::config(job))?;
                vec![job.spawn(binary, &flags)]
            }
            Self::Vector(binary) => {
                job.write("vector.json", vector::config(job)?.to_string())?;
                vec![job.spawn(binary, "--quiet --config vector.json")]
            }
            Self::Bento(binary) => {
                job.write("bento.yaml", bento::config(job)?.to_string())?;
                vec![job.spawn(binary, "--config bento.yaml")]
            }
            Self::Nginx => floors::nginx(job)?,
            Self::Kcat => floors::kcat(job)?,
        };
        Ok(Running(processes))
    }
}

impl Job<'_> {
    fn write(&self, name: &str, contents: String) -> Result<()> {
        Ok(fs::write(self.folder.join(name), contents)?)
    }

    /// Starts a program on the job's cores. The arguments are shell text, so they may redirect.
    fn spawn(&self, program: impl AsRef<Path>, arguments: &str) -> Process {
        let stdout = if let Address::Stdio(path) = &self.to { path } else { Path::new("/dev/null") };
        let script = format!(r#"exec taskset --cpu-list {} "$0" >>"$1" {arguments}"#, self.cores);
        let mut shell = isolated("sh");
        shell.args(["-c", &script]).args([program.as_ref(), stdout]).current_dir(self.folder);
        Process::spawn(shell)
    }
}

/// The processes of a contender. They are killed on drop.
pub struct Running(pub Vec<Process>);

impl Running {
    pub fn check_alive(&mut self) -> Result<()> {
        if !self.0.iter_mut().all(Process::is_running) {
            bail!("it exited");
        }
        Ok(())
    }

    pub fn logs(&self) -> String {
        self.0.iter().map(Process::logs).collect()
    }

    pub fn cpu_time(&self) -> Duration {
        self.0.iter().map(Process::cpu_time).sum()
    }

    pub fn peak_memory(&self) -> u64 {
        self.0.iter().map(Process::peak_memory).sum()
    }
}
