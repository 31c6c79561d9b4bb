//! HTTP load, from wrk.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;
use tokio::process::Command;

use crate::messages::{FIRST_ID, Messages};
use crate::rows::Row;

pub struct Load {
    pub accepted: u64,
    pub elapsed: Duration,
    pub p99: Duration,
}

/// Posts messages, starting with number `first`. Any refusal is an error.
pub async fn post(row: &Row, messages: &Messages, port: u16, first: u64, seconds: u64) -> Result<Load> {
    let folder = TempDir::new()?;
    let shapes: String = messages.shapes.iter().flat_map(|shape| [&shape.head, "\n", &shape.tail, "\n"]).collect();
    fs::write(folder.path().join("shapes"), shapes)?;
    fs::write(folder.path().join("load.lua"), include_str!("load.lua"))?;

    let arguments = format!(
        "--threads 1 --connections {} --duration {seconds} --timeout 30 --script load.lua \
         http://127.0.0.1:{port} -- shapes {FIRST_ID} {first} {}",
        row.connections, row.pipes
    );
    let mut wrk = Command::new("wrk");
    wrk.args(arguments.split(' ')).current_dir(&folder).kill_on_drop(true);
    let output = wrk.output().await.context("cannot run wrk")?;

    let report = String::from_utf8_lossy(&output.stdout);
    let figures: Vec<u64> = report.lines().last().unwrap_or("").split(' ').flat_map(str::parse).collect();
    let [accepted, failed, elapsed, p99] = figures[..] else {
        bail!("wrk failed: {}", String::from_utf8_lossy(&output.stderr));
    };
    ensure!(failed == 0, "{failed} of {accepted} requests failed");
    Ok(Load { accepted, elapsed: Duration::from_micros(elapsed), p99: Duration::from_micros(p99) })
}
