//! The command line, one file a command.

mod completions;
mod graph;
mod health;
mod remote;
mod render;
mod run;
mod tap;
mod test;
mod validate;
mod watch;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Args, Parser, Subcommand};

use crate::Gateway;
use crate::plan::{Loaded, Plan};
use crate::telemetry::{logs, stderr};

const EXAMPLES: &str = "\
Examples:
  pipe run examples/quickstart
  pipe validate config/ && pipe test config/
  echo '{\"id\":7}' | pipe render 'order {{ JSON.id }}'
  pipe tap announce

Without a command, pipe runs /etc/config.
Exit status: 0 done; 1 a message, a test or the run failed; 2 bad configuration or usage.";

/// A message gateway: connects webhooks, brokers and files, and loses nothing.
#[derive(Parser)]
#[command(name = "pipe", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a configuration
    Run(run::Run),
    /// Report every error in a configuration, without opening a socket
    #[command(after_help = "Example:\n  pipe validate --allow-unset config/")]
    Validate(Check),
    /// Run a configuration's `test` blocks, without opening a socket
    #[command(after_help = "Example:\n  pipe test examples/quickstart")]
    Test(Check),
    /// Render a template over a message
    Render(render::Render),
    /// Print a configuration's topology as Mermaid
    #[command(after_help = graph::EXAMPLES)]
    Graph(Check),
    /// Show the messages that pass through a pipe of a running gateway
    Tap(tap::Tap),
    /// Ask a running gateway whether it is healthy
    Health(health::Health),
    /// Print a shell's completion script
    Completions(completions::Completions),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Failed = 1,
    BadUsage = 2,
}

#[derive(Args)]
struct Paths {
    /// Configuration files and folders [default: $PIPE_CONFIG, else /etc/config]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Another PATH
    #[arg(long, value_name = "PATH")]
    config: Vec<PathBuf>,
}

impl Paths {
    fn resolve(&self) -> Vec<PathBuf> {
        let given = [&self.paths[..], &self.config[..]].concat();
        if given.is_empty() {
            vec![std::env::var_os("PIPE_CONFIG").unwrap_or("/etc/config".into()).into()]
        } else {
            given
        }
    }
}

/// The arguments of the commands that load a configuration without running it.
#[derive(Args)]
struct Check {
    #[command(flatten)]
    paths: Paths,
    /// Stand in for unset variables and missing secret files
    #[arg(long)]
    allow_unset: bool,
}

impl Check {
    fn load(&self, gateway: &Gateway) -> Result<Plan, Exit> {
        let loaded = gateway.load(&self.paths.resolve(), self.allow_unset);
        print_diagnostics(&loaded);
        loaded.plan.ok_or(Exit::BadUsage)
    }
}

fn print_diagnostics(loaded: &Loaded) {
    let errors = loaded.diagnostics.iter().filter(|diagnostic| !diagnostic.is_warning).count();
    let total = if errors > 1 { format!("{errors} errors in the configuration\n") } else { String::new() };
    stderr::write(loaded.report(logs::has_colour()) + &total);
}

/// Unlike `print!`, it does not panic when the reader has gone.
fn print(text: impl AsRef<[u8]>) -> Result<(), Exit> {
    let mut stdout = std::io::stdout().lock();
    stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()).map_err(|_| Exit::Failed)
}

/// Reports why a command cannot go on.
fn fail(exit: Exit, message: impl std::fmt::Display) -> Exit {
    stderr::write(format!("error: {message}\n"));
    exit
}

pub fn main(gateway: &Arc<Gateway>) -> ExitCode {
    let result = match Cli::parse_from(normalize(std::env::args_os().collect())).command {
        Command::Run(run) => run.execute(gateway),
        Command::Validate(check) => validate::execute(&check, gateway),
        Command::Test(check) => test::execute(&check, gateway),
        Command::Render(render) => render.execute(gateway),
        Command::Graph(check) => graph::execute(&check, gateway),
        Command::Tap(tap) => tap.execute(),
        Command::Health(health) => health.execute(),
        Command::Completions(completions) => completions.execute(),
    };
    ExitCode::from(result.err().unwrap_or(Exit::Done) as u8)
}

/// Makes `run` the default command, and respells the Go pipe's flags, such as `-log_level=INFO`.
fn normalize(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let is_run_flag = |flag: &str| flag.starts_with('-') && !["-h", "--help", "-V", "--version"].contains(&flag);
    if arguments.get(1).is_none_or(|first| first.to_str().is_some_and(is_run_flag)) {
        arguments.insert(arguments.len().min(1), "run".into());
    }
    for argument in &mut arguments {
        let Some(flag) = argument.to_str().filter(|text| text.starts_with('-')) else { continue };
        let flag = flag.trim_start_matches('-');
        let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
        if ["config", "statsd", "log_level", "log_format"].contains(&name) {
            *argument = format!("--{}{value}", name.replace('_', "-")).into();
        }
    }
    arguments
}
