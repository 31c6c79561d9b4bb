//! One gateway process, and the faults that strike it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use pipe_testharness::{Process, Signal, eventually, free_port, http_client, isolated};
use tokio::time::sleep;

use crate::configuration::{self, Configuration};
use crate::flow::Flow;
use crate::places::Seat;
use crate::routes::Crew;
use crate::schedule::Fault::{FullDisk, Kill, Redeploy, Reload, Rollback, Terminate};
use crate::schedule::{Schedule, Strike};

pub struct Replica<'a> {
    pub seat: Seat<'a>,
    pub process: Process,
    /// How often it ended without being told to.
    crashes: usize,
    configuration: Configuration,
    /// How many configurations it has been given.
    version: usize,
    flows: Vec<&'a Flow>,
    folder: PathBuf,
    admin: String,
    client: reqwest::Client,
}

impl<'a> Replica<'a> {
    pub async fn start(pipe: &Path, seat: Seat<'a>, flows: Vec<&'a Flow>) -> Result<Self> {
        let (folder, admin) = (seat.folder(), format!("127.0.0.1:{}", free_port()));
        fs::create_dir_all(&folder)?;
        let configuration = configuration::render(&flows, seat, &mut Rng::with_seed(0));
        publish(&configuration, 1, seat, &flows)?;
        let mut command = isolated("sh");
        command.args(["-c", r#"exec "$@" >>stdout 2>>log"#, "sh"]).arg(pipe).current_dir(&folder);
        command.args(["run", "pipe.hcl", "--shutdown-timeout", "3s", "--admin", &admin]);
        let process = Process::spawn(command);
        let mut replica =
            Self { seat, process, crashes: 0, configuration, version: 1, flows, folder, admin, client: http_client() };
        replica.await_page("/ready").await?;
        Ok(replica)
    }

    pub async fn torment(&mut self, schedule: &Schedule) -> Result<()> {
        let (pause, faults): (_, &[_]) = match self.seat.crew {
            Crew::Soak => (12, &[Reload, Reload, Rollback]),
            _ => (11, &[Kill, Kill, Terminate, Redeploy, Reload, Reload, Rollback, FullDisk]),
        };
        schedule.torment(&self.seat.name(), pause, faults, async |strike| self.suffer(strike).await).await
    }

    async fn suffer(&mut self, mut strike: Strike) -> Result<()> {
        self.revive().await?;
        note(&self.flows, |_| format!("{}: {:?}", self.seat.name(), strike.fault));
        match strike.fault {
            Reload | Rollback => {
                let earlier = self.reconfigure(configuration::render(&self.flows, self.seat, &mut strike.rng))?;
                self.process.signal(Signal::SIGHUP);
                if strike.fault == Rollback {
                    // Soon, so that messages that the first reload moved are still unsettled.
                    sleep(strike.length / 5).await;
                    self.reconfigure(earlier)?;
                    self.process.signal(Signal::SIGHUP);
                }
            }
            FullDisk => {
                // Either no file takes a byte, or the largest output fills up in the middle of a line.
                let limit = if strike.rng.bool() { 0 } else { self.largest_output()? + strike.rng.u64(..20_000) };
                self.process.limit_file_size(Some(limit)).await;
                strike.last().await;
                self.process.limit_file_size(None).await;
            }
            fault => {
                if fault != Kill {
                    self.process.stop().await;
                }
                self.process.kill().await;
                if fault == Redeploy {
                    self.reconfigure(configuration::render(&self.flows, self.seat, &mut strike.rng))?;
                }
                // Mostly it is back before its leases and sessions have run out.
                if strike.rng.u8(..4) == 0 {
                    strike.last().await;
                }
                self.respawn().await?;
            }
        }
        Ok(())
    }

    /// Gives back the configuration before.
    fn reconfigure(&mut self, configuration: Configuration) -> Result<Configuration> {
        self.version += 1;
        publish(&configuration, self.version, self.seat, &self.flows)?;
        Ok(std::mem::replace(&mut self.configuration, configuration))
    }

    /// A refused reload loses nothing, but leaves the run testing less than it claims.
    pub fn mishaps(&self) -> Vec<String> {
        let (name, path) = (self.seat.name(), self.folder.join("log"));
        let log = String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned();
        let counts = [
            ("ended by itself", self.crashes),
            ("panicked", log.matches(" panicked at ").count()),
            ("refused a reload", log.matches("reload refused").count()),
        ];
        let happened = counts.into_iter().filter(|(_, count)| *count > 0);
        happened.map(|(what, count)| format!("{name} {what} {count} times: see {}", path.display())).collect()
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

/// Puts a configuration in place at one stroke, and keeps a numbered copy.
fn publish(configuration: &Configuration, version: usize, seat: Seat<'_>, flows: &[&Flow]) -> Result<()> {
    let (folder, copy) = (seat.folder(), format!("pipe-{version}.hcl"));
    [&copy, "next"].into_iter().try_for_each(|name| fs::write(folder.join(name), &configuration.text))?;
    fs::rename(folder.join("next"), folder.join("pipe.hcl"))?;
    note(flows, |index| format!("{} gets {copy}: {}", seat.name(), configuration.layouts[index]));
    Ok(())
}

/// `event` gets each flow's index.
fn note(flows: &[&Flow], event: impl Fn(usize) -> String) {
    let traces = flows.iter().enumerate().filter_map(|(index, flow)| Some((index, flow.trace()?)));
    traces.for_each(|(index, trace)| trace.note(event(index)));
}
