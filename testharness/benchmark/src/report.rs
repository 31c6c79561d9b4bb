//! The figures, and their Markdown table.

use anyhow::Result;

use crate::contenders::{Contender, Running};
use crate::rows::Row;

/// What one run found.
#[derive(Default)]
pub struct Figures {
    pub cpu_us: Option<f64>,
    pub rate: Option<f64>,
    pub p99_ms: Option<f64>,
    pub peak_mb: Option<f64>,
    pub ready_ms: Option<f64>,
    pub idle_percent: Option<f64>,
}

impl Figures {
    pub fn memory_of(program: &Running) -> Self {
        Self { peak_mb: Some(program.peak_memory() as f64 / 1e6), ..Self::default() }
    }
}

/// One contender's runs of a row, or why one of them failed.
pub struct Entry {
    pub program: &'static str,
    pub is_floor: bool,
    pub runs: Result<Vec<Figures>>,
}

impl Entry {
    pub fn new(contender: &Contender) -> Self {
        Self { program: contender.name(), is_floor: contender.is_floor(), runs: Ok(Vec::new()) }
    }

    pub fn median(&self, figure: fn(&Figures) -> Option<f64>) -> Option<f64> {
        let mut values: Vec<_> = self.runs.as_ref().ok()?.iter().filter_map(figure).collect();
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        Some(values[last / 2].midpoint(values[last.div_ceil(2)]))
    }

    pub fn cpu_us(&self) -> Option<f64> {
        self.median(|run| run.cpu_us)
    }
}

pub struct RowResult {
    pub row: Row,
    pub backlog: u64,
    /// The first is pipe's.
    pub entries: Vec<Entry>,
}

pub fn print_heading() {
    println!("| Row | Program | CPU µs a message | Messages a second | p99 ms | Peak MB | Notes |");
    println!("|---|---|--:|--:|--:|--:|---|");
}

pub fn print(result: &RowResult) {
    for (index, entry) in result.entries.iter().enumerate() {
        let name = if index == 0 { format!("`{}`", result.row.name()) } else { String::new() };
        let figures = [
            |run: &Figures| run.cpu_us,
            |run: &Figures| run.rate,
            |run: &Figures| run.p99_ms,
            |run: &Figures| run.peak_mb,
        ];
        let cells = figures.map(|figure| entry.median(figure).map(number).unwrap_or_default());
        println!("| {name} | {} | {} | {} |", entry.program, cells.join(" | "), notes(result, entry, index > 0));
    }
}

fn notes(result: &RowResult, entry: &Entry, is_peer: bool) -> String {
    if let Err(error) = &entry.runs {
        return format!("**failed**: {error:#}").replace(['|', '\n'], " ");
    }
    let row = &result.row;
    let ratio = entry.cpu_us().zip(result.entries[0].cpu_us()).map(|(theirs, ours)| theirs / ours);
    let notes = [
        ratio.filter(|_| is_peer).map(|ratio| format!("{ratio:.2}× pipe's CPU")),
        entry.is_floor.then(|| "only moves the bytes".into()),
        (row.from.is_emulated() || row.to.is_emulated()).then(|| "the emulator sets the pace".into()),
        row.backlog.map(|_| format!("backlog of {}", number(result.backlog as f64))),
        entry.median(|run| run.ready_ms).map(|ms| format!("ready in {} ms", number(ms))),
        entry.median(|run| run.idle_percent).map(|percent| format!("{percent:.2}% of a core")),
    ];
    notes.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// One decimal below 100, and thousands set apart above.
pub fn number(value: f64) -> String {
    fn grouped(whole: u64) -> String {
        if whole < 1000 { whole.to_string() } else { format!("{},{:03}", grouped(whole / 1000), whole % 1000) }
    }
    if value < 100.0 { format!("{value:.1}") } else { grouped(value.round() as u64) }
}
