//! Runs a row: each contender in turn, several times over, so that all of them meet the same noise.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pipe_testharness::{free_port, unique};
use reqwest::Client;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::contenders::{Contender, Job, Running};
use crate::lab::Lab;
use crate::load::Load;
use crate::messages::Messages;
use crate::places::{self, Address, Kind, Manner, Place, Service};
use crate::report::{Entry, Figures, RowResult};
use crate::rows::{Row, Scenario};
use crate::work::REDIS_DEDUPE;
use crate::{load, verify};

/// A program that makes no progress for this long has failed.
const PATIENCE: Duration = Duration::from_secs(45);
/// How long the last requests of a warm-up get to arrive.
const STRAGGLERS: Duration = Duration::from_millis(200);

pub async fn row(lab: &mut Lab<'_>, row: &Row, contenders: &[Contender]) -> Result<RowResult> {
    lab.keep_only(&[row.from.name(), row.to.name()]);
    let options = lab.options;
    let messages = Messages::of_size(row.size);
    let backlog = row.backlog_for(options.duration).min(options.max_backlog.unwrap_or(u64::MAX));
    let contenders: Vec<_> = contenders.iter().filter(|contender| contender.runs(row)).collect();
    let mut entries: Vec<_> = contenders.iter().map(|contender| Entry::new(contender)).collect();

    let mut source: Option<Box<dyn Place>> = None;
    for _ in 0..if row.backlog.is_some() { 1 } else { options.runs } {
        for (contender, entry) in contenders.iter().zip(&mut entries) {
            let Ok(runs) = &mut entry.runs else { continue };
            if row.from != Kind::Http && (source.is_none() || row.from.is_queue()) {
                let place = source.insert(places::open(lab, row.from).await?);
                place.fill(places::backlog(&messages, backlog, row.elements)).await?;
            }
            let passing = verify::Passing::of(&messages, contender.work(row));
            let trial = Trial { row, contender, messages: &messages, passing, backlog, seconds: options.duration };
            match trial.run(lab, source.as_deref()).await {
                Ok(figures) => runs.push(figures),
                Err(error) => entry.runs = Err(error),
            }
        }
    }
    if let Some(source) = source {
        source.remove().await?;
    }
    Ok(RowResult { row: *row, backlog, entries })
}

/// One run of one contender.
struct Trial<'a> {
    row: &'a Row,
    contender: &'a Contender,
    messages: &'a Messages,
    passing: verify::Passing,
    backlog: u64,
    seconds: u64,
}

impl Trial<'_> {
    async fn run(mut self, lab: &mut Lab<'_>, source: Option<&dyn Place>) -> Result<Figures> {
        let (row, folder) = (self.row, TempDir::new()?);
        let mut destination = match row.scenario {
            Scenario::SlowService => Box::new(Service::start(Manner::Slow).await?),
            Scenario::Stalled => Box::new(Service::start(Manner::Stalled).await?),
            _ => places::open(lab, row.to).await?,
        };
        let port = free_port();
        let mut job = Job {
            row,
            from: source.map_or(Address::Http { port }, Place::address),
            to: destination.address(),
            name: unique("run"),
            folder: folder.path(),
            cores: lab.cores.first(row.cores),
            admin_port: free_port(),
            statsd: lab.statsd.local_addr()?,
            redis: if row.work.is(&REDIS_DEDUPE) { Some(lab.server("redis", "REDIS").await) } else { None },
        };
        if let (Contender::Vector(_), Some(source)) = (self.contender, source) {
            source.add_reader(&job.name).await?;
        }
        if row.scenario == Scenario::Drain {
            self.backlog = self.fill_spool(&mut job, port).await?;
        }

        let mut program = self.contender.start(&job)?;
        let figures = match row.scenario {
            Scenario::Idle => self.idle(&mut program, &lab.client, job.admin_port).await,
            Scenario::Stalled => self.stall(&mut program, &mut *destination).await,
            Scenario::Flow if source.is_none() => self.push(&mut program, port, &mut *destination).await,
            _ => self.drain(&mut program, &job.from, &mut *destination).await,
        };
        if figures.is_err() {
            let logs = program.logs();
            eprintln!("{} on {} logged:", self.contender.name(), row.name());
            logs.lines().take(30).for_each(|line| eprintln!("  {line}"));
        }
        drop(program);
        destination.remove().await?;
        figures
    }

    /// HTTP load for the duration, after a second of it in which connections are made.
    async fn push(&self, program: &mut Running, port: u16, destination: &mut dyn Place) -> Result<Figures> {
        until_listening(program, port).await?;
        // Requests that were cut off at the end leave gaps among the last few numbers.
        let surely_passed = |load: &Load| self.passing.among(load.accepted.saturating_sub(self.row.connections)).max(1);
        let warm_up = load::post(self.row, self.messages, port, 0, 1).await?;
        self.arrivals(program, destination, surely_passed(&warm_up)).await?;
        sleep(STRAGGLERS).await;
        let (earlier, before) = (destination.count().await?, program.cpu_time());

        let first = (warm_up.accepted + 2 * self.row.connections).next_multiple_of(self.messages.shapes.len() as u64);
        let load = load::post(self.row, self.messages, port, first, self.seconds).await?;
        let arrived = self.arrivals(program, destination, earlier + surely_passed(&load)).await?.count - earlier;
        self.figures(program, destination, before, arrived).await.map(|figures| Figures {
            rate: Some(arrived as f64 / load.elapsed.as_secs_f64()),
            p99_ms: Some(load.p99.as_secs_f64() * 1e3),
            ..figures
        })
    }

    /// A whole backlog. CPU time counts from launch, so that reading ahead is paid for.
    async fn drain(&self, program: &mut Running, from: &Address, destination: &mut dyn Place) -> Result<Figures> {
        // The task's result keeps standard input open, and so the program alive to be measured.
        let _feeder = if let Address::Stdio(path) = from {
            let mut lines = tokio::io::BufReader::with_capacity(1 << 20, tokio::fs::File::open(path).await?);
            let mut stdin = program.0[0].take_stdin();
            Some(tokio::spawn(async move { tokio::io::copy_buf(&mut lines, &mut stdin).await.map(|_| stdin) }))
        } else {
            None
        };
        let expected = self.passing.among(self.backlog) - self.contender.holds_back();
        let Arrivals { count, rate } = self.arrivals(program, destination, expected).await?;
        self.figures(program, destination, Duration::ZERO, count).await.map(|figures| Figures { rate, ..figures })
    }

    async fn stall(&self, program: &mut Running, destination: &mut dyn Place) -> Result<Figures> {
        self.arrivals(program, destination, 1).await?;
        sleep(Duration::from_secs(5 * self.seconds)).await;
        program.check_alive()?;
        Ok(Figures::memory_of(program))
    }

    async fn idle(&self, program: &mut Running, client: &Client, admin_port: u16) -> Result<Figures> {
        let launched = Instant::now();
        let url = format!("http://127.0.0.1:{admin_port}/ready");
        until(program, async || client.get(&url).send().await.is_ok_and(|reply| reply.status().is_success())).await?;
        let ready_ms = Some(launched.elapsed().as_secs_f64() * 1e3);

        let (before, rest) = (program.cpu_time(), Duration::from_secs(self.seconds));
        sleep(rest).await;
        program.check_alive()?;
        let idle_percent = Some((program.cpu_time() - before).div_duration_f64(rest) * 100.0);
        Ok(Figures { ready_ms, idle_percent, ..Figures::memory_of(program) })
    }

    /// Posts the backlog to a gateway whose destination is stalled, kills it, and gives the number accepted.
    async fn fill_spool(&self, job: &mut Job<'_>, port: u16) -> Result<u64> {
        let stalled = Service::start(Manner::Stalled).await?;
        let destination = std::mem::replace(&mut job.to, stalled.address());
        let mut program = self.contender.start(job)?;
        until_listening(&mut program, port).await?;
        let mut accepted = 0;
        while accepted < self.backlog {
            let more = load::post(self.row, self.messages, port, accepted, self.seconds).await?.accepted;
            ensure!(more > 0, "the spool takes no more");
            accepted += more;
        }
        program.0[0].kill().await;
        job.to = destination;
        Ok(accepted)
    }

    async fn arrivals(&self, program: &mut Running, destination: &mut dyn Place, expected: u64) -> Result<Arrivals> {
        let pause = Duration::from_millis(if self.row.to.is_emulated() { 250 } else { 10 });
        let (mut first, mut latest) = (None, (Instant::now(), 0));
        loop {
            let (count, now) = (destination.count().await?, Instant::now());
            program.check_alive()?;
            if count >= expected {
                let since = |(then, before): (Instant, u64)| (count - before) as f64 / (now - then).as_secs_f64();
                return Ok(Arrivals { count, rate: first.map(since) });
            }
            if count > latest.1 {
                latest = (now, count);
                first.get_or_insert(latest);
            }
            ensure!(now - latest.0 < PATIENCE, "only {count} of {expected} messages arrived");
            sleep(pause).await;
        }
    }

    /// Reads the program's costs, and then checks what it delivered.
    async fn figures(&self, program: &Running, to: &mut dyn Place, before: Duration, count: u64) -> Result<Figures> {
        let cpu_us = Some((program.cpu_time() - before).as_secs_f64() * 1e6 / count as f64);
        let figures = Figures { cpu_us, ..Figures::memory_of(program) };
        let numbers = verify::contents(self.messages, self.contender.work(self.row), &to.samples().await?)?;
        if self.row.scenario == Scenario::SlowService {
            verify::key_order(self.messages, &numbers)?;
        }
        Ok(figures)
    }
}

struct Arrivals {
    count: u64,
    /// Messages a second since the first of them; unknown when they all came at once.
    rate: Option<f64>,
}

async fn until_listening(program: &mut Running, port: u16) -> Result<()> {
    until(program, async || TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await
}

async fn until(program: &mut Running, is_ready: impl AsyncFn() -> bool) -> Result<()> {
    let started = Instant::now();
    while !is_ready().await {
        program.check_alive()?;
        ensure!(started.elapsed() < PATIENCE, "it did not become ready");
        sleep(Duration::from_millis(1)).await;
    }
    Ok(())
}
