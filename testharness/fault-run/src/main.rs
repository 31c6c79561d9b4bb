//! The fault run: see `docs/faults.md`.

mod checker;
mod configuration;
mod flow;
mod lab;
mod layout;
mod leg;
mod message;
mod network;
mod outcome;
mod places;
mod replica;
mod report;
mod routes;
mod run;
mod schedule;
mod services;
mod soak;
mod trace;
mod web;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use humantime::parse_duration;
use tokio::signal::unix::{SignalKind, signal};

use crate::routes::ROUTES;

/// Sends numbered messages through gateways while faults strike, and checks what arrives.
#[derive(Parser)]
#[command(name = "testharness/faults")]
struct Options {
    /// Runs only the routes whose names contain one of these.
    routes: Vec<String>,
    /// Lists the routes.
    #[arg(long)]
    list: bool,
    /// A short run, with faults three times as often.
    #[arg(long)]
    quick: bool,
    /// Decides the messages, and each target's faults and pauses.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How long the faults go on; 45s with --quick.
    #[arg(long, value_parser = parse_duration, default_value = "30m", default_value_if("quick", "true", "45s"))]
    duration: Duration,
    /// How long a route may deliver nothing new once the faults have stopped.
    // A message that was handed back may stay away for five minutes.
    #[arg(long, value_parser = parse_duration, default_value = "6m")]
    patience: Duration,
    /// The binary to test, in place of the debug build.
    #[arg(long, value_name = "PATH")]
    pipe: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let is_chosen = |name: String| options.routes.is_empty() || options.routes.iter().any(|part| name.contains(part));
    let routes = Vec::from_iter(ROUTES.iter().copied().filter(|route| is_chosen(route.to_string())));
    ensure!(!routes.is_empty(), "no route has such a name; --list shows them");
    if options.list {
        routes.iter().for_each(|route| println!("{route}"));
        return Ok(ExitCode::SUCCESS);
    }
    let pipe = std::path::absolute(options.pipe.clone().unwrap_or_else(pipe_testharness::pipe_binary))?;
    ensure!(pipe.is_file(), "there is no binary at {}", pipe.display());

    let folder = tempfile::Builder::new().prefix("pipe-faults-").tempdir()?.keep();
    eprintln!("seed {}, {} routes; logs are in {} unless the run passes", options.seed, routes.len(), folder.display());
    // Dropping the run stops its servers, which a signal alone would not reach.
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let report = tokio::select! {
        report = run::run(&options, &routes, &pipe, &folder) => report?,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    };
    println!("{report}");
    if !report.passes() {
        return Ok(ExitCode::FAILURE);
    }
    std::fs::remove_dir_all(folder)?;
    Ok(ExitCode::SUCCESS)
}
