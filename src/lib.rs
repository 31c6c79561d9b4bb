//! A message gateway that connects webhooks, brokers and files and loses nothing.
//!
//! [`Gateway`] is the whole program as a library. Register your own inputs, outputs or template
//! functions, then hand it the command line with [`Gateway::main`] or run a configuration with
//! [`Gateway::run`].

mod admin;
mod cli;
mod config;
mod engine;
mod plan;
mod providers;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod simulation;
mod telemetry;
mod testing;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

pub use pipe_api as api;
use pipe_api::{Error, Registry};
use pipe_template::Compiler;
pub use serde_json::Value;

use crate::engine::{Engine, Settings};

pub struct Gateway {
    /// The types of `input`, `output` and `store` that a configuration may name.
    pub providers: Registry,
    compiler: Compiler,
}

impl Default for Gateway {
    fn default() -> Self {
        Self::new()
    }
}

impl Gateway {
    /// With every provider that was built in.
    pub fn new() -> Self {
        // An embedding program may have chosen a provider already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        Self { providers: providers::built_in(), compiler: Compiler::default() }
    }

    /// Adds a template function, which is a filter too. An error fails the message.
    pub fn add_function(
        &mut self,
        name: &str,
        function: impl Fn(&[Value]) -> Result<Value, String> + Send + Sync + 'static,
    ) {
        self.compiler.add_function(name, function);
    }

    /// Does what the `pipe` program does with this process's arguments.
    pub fn main(self) -> ExitCode {
        cli::main(&Arc::new(self))
    }

    /// Runs the configuration files and folders on the caller's runtime, until every input has ended
    /// or `stop` completes. It handles no signal and opens no admin port; logs go to `tracing`.
    pub async fn run(
        &self,
        paths: &[PathBuf],
        data_dir: Option<PathBuf>,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let mut loaded = self.load(paths, false);
        let plan = loaded.plan.take().ok_or_else(|| Error::permanent(loaded.report(false)))?;
        let settings = Settings {
            data_dir,
            listen_address: Ipv4Addr::LOCALHOST.into(),
            shutdown_timeout: Duration::from_secs(25),
        };
        let mut engine = Engine::new(settings, Arc::default());
        engine.apply(plan).await.map_err(Error::permanent)?;
        tokio::select! {
            () = engine.finished() => {}
            () = stop => {}
        }
        engine
            .stop()
            .await
            .then_some(())
            .ok_or_else(|| Error::permanent("a message or a connection failed; see the log"))
    }

    fn load(&self, paths: &[PathBuf], allow_unset: bool) -> plan::Loaded {
        plan::load(paths, &self.providers, &self.compiler, allow_unset)
    }
}
