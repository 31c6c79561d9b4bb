use std::io::{self, IsTerminal, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::throttle::Throttle;
pub use super::throttle::{UNTHROTTLED, report_suppressed};
use super::{secrets, stderr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Logs to standard error, unless the embedding program has a subscriber of its own.
pub fn init(level: LevelFilter, format: Format) {
    // Client libraries log requests, with their credentials, at the lower levels.
    let targets = Targets::new().with_target("pipe", level).with_default(level.min(LevelFilter::WARN));
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(|| MaskedStderr);
    let lines = match format {
        Format::Text => lines.with_ansi(has_colour()).boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    let _ = tracing_subscriber::registry().with(lines).with(Throttle).with(targets).try_init();
}

pub fn has_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()
}

/// The subscriber writes each line with one call.
struct MaskedStderr;

impl Write for MaskedStderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        stderr::write(secrets::mask(&String::from_utf8_lossy(line)).into_owned());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
