use std::io::{self, IsTerminal, Write};
use std::num::NonZeroU64;

use clap::Args;
use clap::builder::styling::{AnsiColor, Style};
use reqwest::StatusCode;
use serde::Deserialize;

use super::remote::{Remote, block_on};
use super::{Exit, fail, print};
use crate::telemetry::logs;

/// The steps with which a message leaves its pipe.
const ENDINGS: [&str; 6] = ["delivered", "skipped", "expired", "duplicate", "handled", "failed"];

#[derive(Args)]
#[command(after_help = "\
Examples:
  pipe tap charge
  pipe tap charge --count 1
  pipe tap charge | jq 'select(.error)'

On a terminal it prints each step readably; otherwise it prints JSON lines.")]
pub struct Tap {
    /// The pipe's name
    pipe: String,
    /// Stop once this many messages have left the pipe
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<NonZeroU64>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Line {
    Event(Event),
    Gap { missed: u64 },
}

#[derive(Deserialize)]
struct Event {
    id: String,
    element: Option<usize>,
    step: String,
    output: Option<String>,
    before: Option<String>,
    after: Option<String>,
    error: Option<String>,
}

impl Tap {
    pub fn execute(&self) -> Result<(), Exit> {
        block_on(self.follow())
    }

    async fn follow(&self) -> Result<(), Exit> {
        let mut response = self.remote.get(&["tap", &self.pipe]).await?;
        if !response.status().is_success() {
            let exit = if response.status() == StatusCode::NOT_FOUND { Exit::BadUsage } else { Exit::Failed };
            return Err(fail(exit, response.text().await.unwrap_or_default()));
        }
        let _ = writeln!(io::stderr(), "watching pipe `{}`", self.pipe);
        let (mut pending, mut ended) = (Vec::new(), 0);
        while let Ok(Some(chunk)) = response.chunk().await {
            pending.extend_from_slice(&chunk);
            let whole = pending.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
            for line in pending[..whole].split_inclusive(|&byte| byte == b'\n').filter(|line| line != b"\n") {
                ended += u64::from(show(line)?);
                if self.count.is_some_and(|count| ended == count.get()) {
                    return Ok(());
                }
            }
            pending.drain(..whole);
        }
        Err(fail(Exit::Failed, "the gateway closed the connection"))
    }
}

/// Returns whether the line says that a message has left the pipe.
fn show(line: &[u8]) -> Result<bool, Exit> {
    let unreadable = |_| fail(Exit::Failed, "the answer is not a tap; check that --admin names a gateway's admin port");
    match serde_json::from_slice(line).map_err(unreadable)? {
        Line::Gap { missed } => {
            let _ = writeln!(io::stderr(), "missed {missed} events: the pipe is faster than this reader");
            Ok(false)
        }
        Line::Event(event) => {
            if io::stdout().is_terminal() { print(event.readable()) } else { print(line) }?;
            Ok(ENDINGS.contains(&event.step.as_str()))
        }
    }
}

impl Event {
    fn readable(&self) -> String {
        let colour = match self.step.as_str() {
            step if step == "failed" || self.error.is_some() => AnsiColor::Red,
            "delivered" => AnsiColor::Green,
            step if ENDINGS.contains(&step) => AnsiColor::Yellow,
            _ => AnsiColor::Cyan,
        };
        let element = self.element.map(|index| format!("[{index}]")).unwrap_or_default();
        let output = self.output.as_ref().map(|output| format!(" → {output}")).unwrap_or_default();
        let mut text = format!(
            "{} {}\n",
            painted(Style::new().dimmed(), &format!("{}{element}", self.id)),
            painted(colour.on_default().bold(), &format!("{}{output}", self.step)),
        );
        let bodies = match &self.before {
            Some(_) if self.before != self.after => [("before", &self.before), ("after", &self.after)],
            _ => [("body", &self.after), ("", &None)],
        };
        for (label, value) in bodies.into_iter().chain([("error", &self.error)]) {
            if let Some(value) = value {
                text += &format!("  {label:>6}  {}\n", painted(Style::new(), value.trim_end()));
            }
        }
        text
    }
}

/// Control characters are spelled out, so that a message cannot drive the terminal.
fn painted(style: Style, text: &str) -> String {
    let style = if logs::has_colour() { style } else { Style::new() };
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() { shown.extend(character.escape_default()) } else { shown.push(character) }
    }
    format!("{style}{shown}{style:#}")
}
