//! The benchmark: [`rows`] says what is measured, [`measure`] how, and [`report`] prints it.

mod chart;
mod contenders;
mod lab;
mod load;
mod measure;
mod messages;
mod places;
mod report;
mod rows;
mod verify;
mod work;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;

use crate::contenders::Contender;
use crate::lab::{Cores, Lab};
use crate::rows::Row;

/// Measures pipe and its peers, and prints one Markdown table.
#[derive(Parser)]
#[command(name = "testharness/bench")]
pub struct Options {
    /// Run these rows: a whole name, or a part of one such as `kafka` or `http-http/1KB`
    filters: Vec<String>,
    /// Run only the rows that have peers
    #[arg(long)]
    headline: bool,
    /// Print the names of the rows instead of running them
    #[arg(long)]
    list: bool,
    /// Seconds of HTTP load in a run; backlogs grow with it too
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..))]
    duration: u64,
    /// Runs of each row; the median is reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    runs: u64,
    /// Cap every backlog at this many messages, for a quick try
    #[arg(long, value_name = "MESSAGES", value_parser = clap::value_parser!(u64).range(100..))]
    max_backlog: Option<u64>,
    /// The binary to measure [default: a fresh release build]
    #[arg(long, value_name = "PATH")]
    pipe: Option<PathBuf>,
    /// Also measure this other build of pipe, on every row
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,
    /// Also measure this Vector binary
    #[arg(long, value_name = "PATH")]
    vector: Option<PathBuf>,
    /// Also measure this Bento binary
    #[arg(long, value_name = "PATH")]
    bento: Option<PathBuf>,
    /// Draw the CPU cost of the rows that have peers
    #[arg(long, value_name = "PATH")]
    svg: Option<PathBuf>,
}

impl Options {
    fn wants(&self, row: &Row) -> bool {
        let is_whole_name = |filter: &String| rows::all().iter().any(|row| row.name() == *filter);
        let names =
            |filter: &String| if is_whole_name(filter) { row.name() == *filter } else { row.name().contains(filter) };
        let is_named = self.filters.is_empty() || self.filters.iter().any(names);
        is_named && (row.has_peers || !self.headline)
    }

    fn contenders(&self) -> Result<Vec<Contender>> {
        let find = |path: &PathBuf| path.canonicalize().with_context(|| format!("cannot find {}", path.display()));
        let pipe = find(&self.pipe.clone().unwrap_or_else(pipe_testharness::pipe_binary))?;
        let mut contenders = vec![Contender::Pipe(pipe)];
        contenders.extend(self.baseline.as_ref().map(find).transpose()?.map(Contender::Baseline));
        contenders.extend(self.vector.as_ref().map(find).transpose()?.map(Contender::Vector));
        contenders.extend(self.bento.as_ref().map(find).transpose()?.map(Contender::Bento));
        contenders.extend([Contender::Nginx, Contender::Kcat]);
        Ok(contenders)
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let rows: Vec<_> = rows::all().into_iter().filter(|row| options.wants(row)).collect();
    ensure!(!rows.is_empty(), "no row matches; --list shows their names");
    if options.list {
        rows.iter().for_each(|row| println!("{}", row.name()));
        return Ok(());
    }
    // Before any thread or server starts, since they inherit it.
    let cores = Cores::reserve()?;
    tokio::runtime::Runtime::new()?.block_on(async {
        tokio::select! {
            biased;
            _ = tokio::signal::ctrl_c() => bail!("interrupted"),
            outcome = run(&options, &rows, cores) => outcome,
        }
    })
}

async fn run(options: &Options, rows: &[Row], cores: Cores) -> Result<()> {
    let contenders = options.contenders()?;
    let mut lab = Lab::new(options, cores)?;
    let mut results = Vec::new();
    report::print_heading();
    for row in rows {
        let result = measure::row(&mut lab, row, &contenders).await.with_context(|| row.name())?;
        report::print(&result);
        results.push(result);
    }
    if let Some(path) = &options.svg {
        std::fs::write(path, chart::svg(&results)).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let failures = results.iter().flat_map(|result| &result.entries).filter(|entry| entry.runs.is_err()).count();
    ensure!(failures == 0, "{failures} of the measurements failed");
    Ok(())
}
