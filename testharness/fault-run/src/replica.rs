//! One gateway process, and the faults that strike it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use pipe_testharness::{Process, Signal, eventually, free_port, http_client, isolated};
use tokio::time::sleep;

use crate::configuration;
use crate::flow::Flow;
use crate::places::Seat;
use crate::routes::Crew;
use crate::schedule::{Fault, Schedule, Strike};

pub struct Replica<'a> {
    pub seat: Seat<'a>,
    pub process: Process,
    /// How often it ended without being told to.
    pub crashes: usize,
    flows: Vec<&'a Flow>,
    folder: PathBuf,
    admin: String,
    client: reqwest::Client,
}

impl<'a> Replica<'a> {
    pub async fn start(pipe: &Path, seat: Seat<'a>, flows: Vec<&'a Flow>) -> Result<Self> {
        let (folder, admin) = (seat.folder(), format!("127.0.0.1:{}", free_port()));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("pipe.hcl"), configuration::render(&flows, seat, &mut Rng::with_seed(0)))?;
        let mut command = isolated("sh");
        command.args(["-c", r#"exec "$@" >>stdout 2>>log"#, "sh"]).arg(pipe).current_dir(&folder);
        command.args(["run", "pipe.hcl", "--shutdown-timeout", "3s", "--admin", &admin]);
        let process = Process::spawn(command);
        let mut replica = Self { seat, process, crashes: 0, flows, folder, admin, client: http_client() };
        replica.await_page("/ready").await?;
        Ok(replica)
    }

    pub async fn torment(&mut self, schedule: &Schedule) -> Result<()> {
        let (pause, faults): (_, &[_]) = match self.seat.crew {
            Crew::Soak => (20, &[Fault::Reload]),
            _ => (11, &[Fault::Kill, Fault::Kill, Fault::Terminate, Fault::Reload, Fault::Reload, Fault::FullDisk]),
        };
        schedule.torment(&self.seat.name(), pause, faults, async |strike| self.suffer(strike).await).await
    }

    async fn suffer(&mut self, mut strike: Strike) -> Result<()> {
        self.revive().await?;
        match strike.fault {
            Fault::Reload => {
                fs::write(self.folder.join("next"), configuration::render(&self.flows, self.seat, &mut strike.rng))?;
                fs::rename(self.folder.join("next"), self.folder.join("pipe.hcl"))?;
                self.process.signal(Signal::SIGHUP);
            }
            Fault::FullDisk => {
                // Either no file takes a byte, or the largest output fills up in the middle of a line.
                let limit = if strike.rng.bool() { 0 } else { self.largest_output()? + strike.rng.u64(..20_000) };
                self.process.limit_file_size(Some(limit)).await;
                strike.last().await;
                self.process.limit_file_size(None).await;
            }
            fault => {
                if fault == Fault::Terminate {
                    self.process.stop().await;
                }
                self.process.kill().await;
                // Mostly it is back before its leases and sessions have run out.
                if strike.rng.u8(..4) == 0 {
                    strike.last().await;
                }
                self.respawn().await?;
            }
        }
        Ok(())
    }

    /// Keeps it running, as a service manager would.
    pub async fn supervise<Never>(&mut self) -> Result<Never> {
        loop {
            self.revive().await?;
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn revive(&mut self) -> Result<()> {
        if !self.process.is_running() {
            self.crashes += 1;
            eprintln!("{} has ended by itself, with status {:?}", self.seat.name(), self.process.wait().await);
            self.respawn().await?;
        }
        Ok(())
    }

    /// Readiness may be far off, since servers may be out of reach. Once it is alive it handles signals.
    async fn respawn(&mut self) -> Result<()> {
        self.process.respawn().await;
        self.await_page("/health").await
    }

    async fn await_page(&mut self, path: &str) -> Result<()> {
        let url = format!("http://{}{path}", self.admin);
        eventually(&format!("{path} of {}", self.seat.name()), async || {
            !self.process.is_running() || self.client.get(&url).send().await.is_ok_and(|it| it.status().is_success())
        })
        .await;
        ensure!(self.process.is_running(), "{} does not start: see {}/log", self.seat.name(), self.folder.display());
        Ok(())
    }

    fn largest_output(&self) -> Result<u64> {
        let outputs = fs::read_dir(&self.folder)?.flatten();
        let outputs = outputs.filter(|entry| entry.path().extension().is_some_and(|extension| extension == "jsonl"));
        Ok(outputs.filter_map(|entry| Some(entry.metadata().ok()?.len())).max().unwrap_or(0))
    }
}
