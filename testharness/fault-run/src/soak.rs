//! Whether a long-lived gateway's memory and open files stay flat.

use std::fmt;
use std::fs;
use std::time::Duration;

use tokio::time::{Instant, sleep};

const INTERVAL: Duration = Duration::from_secs(5);
/// Ten minutes' worth. A shorter run is still warming up.
const FEWEST_SAMPLES: usize = 115;
const TOLERATED_GROWTH: f64 = 1.1;

pub struct Series {
    name: &'static str,
    samples: Vec<f64>,
}

/// Samples a process until `end`.
pub async fn watch(pid: u32, end: Instant) -> [Series; 2] {
    let mut series = ["Anonymous memory, MiB", "Open files"].map(|name| Series { name, samples: Vec::new() });
    while Instant::now() < end {
        series[0].samples.extend(anonymous_mebibytes(pid));
        series[1].samples.extend(open_files(pid));
        sleep(INTERVAL.min(end - Instant::now())).await;
    }
    series
}

/// Without rotated logs: the run deletes none, and a file input holds up to 256 open on purpose.
fn open_files(pid: u32) -> Option<f64> {
    let targets = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten().flat_map(|file| fs::read_link(file.path()));
    Some(targets.filter(|target| !target.to_string_lossy().contains(".log.")).count() as f64)
}

/// Without the binary's own pages, which come and go as the kernel sees fit.
fn anonymous_mebibytes(pid: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"))?;
    Some(field.trim().parse::<f64>().ok()? / 1024.0)
}

impl Series {
    pub const HEADING: &str =
        "| Soak | First quarter | Second | Third | Last | Peak | Verdict |\n|---|--:|--:|--:|--:|--:|---|";

    /// Compares the last quarter with the second; the first is for warming up. `None` for a short run.
    pub fn is_flat(&self) -> Option<bool> {
        let [_, second, _, last] = self.medians();
        (self.samples.len() >= FEWEST_SAMPLES).then_some(last <= second * TOLERATED_GROWTH)
    }

    fn medians(&self) -> [f64; 4] {
        let boundary = |quarter| self.samples.len() * quarter / 4;
        std::array::from_fn(|quarter| {
            let mut samples = self.samples[boundary(quarter)..boundary(quarter + 1)].to_vec();
            samples.sort_by(f64::total_cmp);
            samples.get(samples.len() / 2).copied().unwrap_or(0.0)
        })
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let medians = self.medians().map(|median| format!("{median:.0}")).join(" | ");
        let peak = self.samples.iter().copied().fold(0.0, f64::max);
        let verdict = self.is_flat().map_or("too short to tell", |is_flat| if is_flat { "flat" } else { "GROWS" });
        write!(f, "| {} | {medians} | {peak:.0} | {verdict} |", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_flat(count: u32, value: impl Fn(f64) -> f64) -> Option<bool> {
        Series { name: "", samples: (0..count).map(f64::from).map(value).collect() }.is_flat()
    }

    #[test]
    fn a_leak_is_told_from_warming_up_and_from_spikes() {
        assert_eq!(is_flat(360, |sample| 40.0 + sample / 20.0), Some(false));
        assert_eq!(is_flat(360, |sample| sample.min(60.0)), Some(true));
        assert_eq!(is_flat(360, |sample| if sample > 340.0 { 400.0 } else { 40.0 }), Some(true));
        assert_eq!(is_flat(10, |_| 40.0), None);
    }
}
