//! What all rows share: the cores, the brokers and the options.

use std::collections::HashMap;
use std::net::UdpSocket;

use anyhow::{Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use pipe_testharness::{PrivateServer, http_client};

use crate::Options;

/// The cores that we may use. The program under test gets the first one or two.
pub struct Cores(Vec<usize>);

impl Cores {
    /// Moves this process, and so the load and the brokers, out of the program's way.
    pub fn reserve() -> Result<Self> {
        let allowed = sched_getaffinity(Pid::this())?;
        let cores: Vec<_> = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).collect();
        ensure!(cores.len() >= 2, "the benchmark needs two cores: one for the program and one for its load");
        let mut ours = CpuSet::new();
        cores[2.min(cores.len() - 1)..].iter().try_for_each(|&core| ours.set(core))?;
        sched_setaffinity(Pid::this(), &ours)?;
        Ok(Self(cores))
    }

    /// As `taskset` takes them.
    pub fn first(&self, count: usize) -> String {
        self.0[..count].iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
    }
}

pub struct Lab<'a> {
    pub options: &'a Options,
    pub cores: Cores,
    /// Never read. It is there so that metrics are really sent.
    pub statsd: UdpSocket,
    pub client: reqwest::Client,
    servers: HashMap<String, PrivateServer>,
}

impl<'a> Lab<'a> {
    pub fn new(options: &'a Options, cores: Cores) -> Result<Self> {
        let statsd = UdpSocket::bind("127.0.0.1:0")?;
        Ok(Self { options, cores, statsd, client: http_client(), servers: HashMap::new() })
    }

    /// An address such as `KAFKA`, of a server of our own that is started on first use.
    pub async fn server(&mut self, name: &str, variable: &str) -> String {
        if !self.servers.contains_key(name) {
            self.servers.insert(name.into(), PrivateServer::start(name).await);
        }
        self.servers[name].address(variable).into()
    }

    /// Stops the servers that a row does not use, since even idle ones take time from its load.
    pub fn keep_only(&mut self, names: &[&str]) {
        self.servers.retain(|name, _| names.contains(&name.as_str()));
    }
}
