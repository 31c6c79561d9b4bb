use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use clap::builder::BoolishValueParser;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tracing::level_filters::LevelFilter;

use super::{Exit, Paths, fail, print_diagnostics, watch};
use crate::engine::{Engine, Refused, Settings};
use crate::plan::Loaded;
use crate::telemetry::logs::{self, UNTHROTTLED};
use crate::telemetry::{Telemetry, statsd, stderr, table};
use crate::{Gateway, admin};

pub const ADMIN_PORT: u16 = 9999;
const SUPPRESSED_LOGS_INTERVAL: Duration = Duration::from_secs(10);
/// How long the last log lines may hold up a stop that a signal has asked for.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// The usual size of the main thread's, so that what loads at the start also loads later.
const LOADER_STACK: usize = 8 << 20;

#[derive(Args)]
#[command(
    after_help = "Example:\n  pipe run --watch --statsd off config/\n\nSIGHUP reloads. SIGTERM and SIGINT drain; a second one exits at once."
)]
pub struct Run {
    #[command(flatten)]
    paths: Paths,
    /// The StatsD server, or `off`
    #[arg(long, env = "PIPE_STATSD", value_name = "ADDR|off", default_value = "localhost:8125", value_parser = address)]
    statsd: String,
    /// Where health, metrics and the dashboard are served, or `off` [default: 127.0.0.1:9999]
    #[arg(long, env = "PIPE_ADMIN", value_name = "ADDR|off", value_parser = address)]
    admin: Option<String>,
    /// The bearer token that message contents on the admin port need
    #[arg(long, env = "PIPE_ADMIN_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    admin_token: Option<String>,
    /// Where spools and positions are kept [default: ./.pipe]
    #[arg(long, env = "PIPE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// error, warn, info, debug or trace
    #[arg(long, env = "PIPE_LOG_LEVEL", value_name = "LEVEL", default_value = "info", value_parser = level)]
    log_level: LevelFilter,
    #[arg(long, env = "PIPE_LOG_FORMAT", value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: logs::Format,
    /// How long a stop waits for messages in flight before it hands them back
    #[arg(long, env = "PIPE_SHUTDOWN_TIMEOUT", value_name = "DURATION", default_value = "25s", value_parser = humantime::parse_duration)]
    shutdown_timeout: Duration,
    /// Reload when a configuration file, or a file that one reads, changes
    #[arg(long, env = "PIPE_WATCH", value_parser = BoolishValueParser::new())]
    watch: bool,
    /// Set by the image: listen on every interface, and keep no data outside a volume
    #[arg(long, env = "PIPE_IN_CONTAINER", hide = true, value_parser = BoolishValueParser::new())]
    in_container: bool,
}

/// `HOST:PORT` or `off`; `:PORT` is Go's spelling of every interface.
fn address(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once(':') {
        _ if text.eq_ignore_ascii_case("off") => Ok("off".to_owned()),
        Some((host, port)) if port.parse::<u16>().is_ok() => {
            Ok(if host.is_empty() { format!("0.0.0.0:{port}") } else { text.to_owned() })
        }
        _ => Err("expected HOST:PORT, or `off`"),
    }
}

fn level(text: &str) -> Result<LevelFilter, &'static str> {
    text.to_lowercase().replace("warning", "warn").parse().map_err(|_| "expected error, warn, info, debug or trace")
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
    has_asked_to_stop: bool,
}

impl Signals {
    fn new() -> io::Result<Self> {
        // With a handler, a write past the file size limit fails like one to a full disk, and kills nothing.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
            has_asked_to_stop: false,
        })
    }

    /// Waits for a signal, and says whether it asks for a stop.
    async fn asks_to_stop(&mut self) -> bool {
        let stops = tokio::select! {
            _ = self.terminate.recv() => true,
            _ = self.interrupt.recv() => true,
            _ = self.hangup.recv() => false,
        };
        self.has_asked_to_stop |= stops;
        stops
    }
}

impl Run {
    pub fn execute(self, gateway: &Arc<Gateway>) -> Result<(), Exit> {
        logs::init(self.log_level, self.log_format);
        let telemetry = Arc::<Telemetry>::default();
        let cannot_start = |error| fail(Exit::Failed, format!("cannot start: {error}"));
        let runtime = runtime().map_err(cannot_start)?;
        let mut signals = runtime.block_on(async { Signals::new() }).map_err(cannot_start)?;
        let reporter = (self.statsd != "off").then(|| statsd::Reporter::start(self.statsd.clone(), &telemetry.metrics));
        let reporter = reporter.transpose().map_err(cannot_start)?;
        stderr::start(telemetry.metrics.series(table::LOGS_DROPPED, [])).map_err(cannot_start)?;
        // The soft limit is often 1,024, for the sake of `select`, and each connection and followed file takes one.
        if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
            tracing::warn!("cannot raise the limit on open files: {error}; raise it with `ulimit -n`");
        }
        let result = runtime.block_on(self.serve(gateway, &telemetry, &mut signals));
        drop(reporter);
        logs::report_suppressed();
        runtime.block_on(flush_logs(&mut signals));
        // A write to a stalled reader of standard output never returns.
        runtime.shutdown_background();
        result
    }

    async fn serve(
        &self,
        gateway: &Arc<Gateway>,
        telemetry: &Arc<Telemetry>,
        signals: &mut Signals,
    ) -> Result<(), Exit> {
        let paths = self.paths.resolve();
        let Loaded { plan, mut files, secrets: mut _running_secrets, .. } = load(gateway, &paths, self.log_format);
        let plan = plan.ok_or(Exit::BadUsage)?;
        self.start_admin(telemetry).await?;
        tokio::spawn(async {
            loop {
                tokio::time::sleep(SUPPRESSED_LOGS_INTERVAL).await;
                logs::report_suppressed();
            }
        });
        let mut engine = Engine::new(self.settings(), telemetry.clone());
        engine.apply(plan).await.map_err(|refused| {
            tracing::error!(target: UNTHROTTLED, "{refused}");
            if let Refused::Configuration(_) = refused { Exit::BadUsage } else { Exit::Failed }
        })?;
        let reloads = ["applied", "refused"].map(|result| telemetry.metrics.series(table::RELOADS, [result]));
        loop {
            tokio::select! {
                () = engine.finished() => break,
                stops = signals.asks_to_stop() => if stops {
                    tracing::info!("stopping: finishing what is in flight, for up to {:?}", self.shutdown_timeout);
                    break;
                },
                () = watch::changed(&paths, &files), if self.watch => {}
            }
            let refusal = match load_aside(gateway.clone(), paths.clone(), self.log_format).await {
                Ok(mut loaded) => {
                    let refusal = reload(&mut engine, &mut loaded, telemetry).await.err();
                    if refusal.is_none() {
                        _running_secrets = loaded.secrets;
                    }
                    files = loaded.files;
                    refusal
                }
                Err(error) => Some(refuse(format!("cannot load the new one: {error}; try again"))),
            };
            reloads[usize::from(refusal.is_some())].increment();
            *telemetry.status.refused_reload.lock() = refusal;
        }
        tokio::select! {
            succeeded = engine.stop() => succeeded.then_some(()).ok_or(Exit::Failed),
            () = async { while !signals.asks_to_stop().await {} } => Err(Exit::Failed),
        }
    }

    fn listen_address(&self) -> IpAddr {
        if self.in_container { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST }.into()
    }

    fn settings(&self) -> Settings {
        Settings {
            data_dir: self.data_dir.clone().or((!self.in_container).then(|| ".pipe".into())),
            listen_address: self.listen_address(),
            shutdown_timeout: self.shutdown_timeout,
        }
    }

    async fn start_admin(&self, telemetry: &Arc<Telemetry>) -> Result<(), Exit> {
        let address = self.admin.clone().unwrap_or_else(|| format!("{}:{ADMIN_PORT}", self.listen_address()));
        if address == "off" {
            return Ok(());
        }
        let refused = |error| {
            format!("cannot open the admin port {address}: {error}; choose another with --admin, or `--admin off`")
        };
        match TcpListener::bind(&address).await {
            Ok(listener) => {
                tracing::info!(
                    "health, metrics and the dashboard are at http://{}",
                    listener.local_addr().map_or(address, |bound| bound.to_string())
                );
                tokio::spawn(admin::serve(
                    listener,
                    telemetry.clone(),
                    self.admin_token.clone().filter(|token| !token.is_empty()),
                ));
            }
            Err(error) if self.admin.is_none() => tracing::warn!("{}", refused(error)),
            Err(error) => {
                tracing::error!("{}", refused(error));
                return Err(Exit::Failed);
            }
        }
        Ok(())
    }
}

fn load(gateway: &Gateway, paths: &[PathBuf], format: logs::Format) -> Loaded {
    let loaded = gateway.load(paths, false);
    match format {
        logs::Format::Text => print_diagnostics(&loaded),
        logs::Format::Json if loaded.diagnostics.is_empty() => {}
        logs::Format::Json if loaded.plan.is_some() => tracing::warn!(target: UNTHROTTLED, "{}", loaded.report(false)),
        logs::Format::Json => tracing::error!(target: UNTHROTTLED, "{}", loaded.report(false)),
    }
    loaded
}

/// On a thread of its own, since on one core this thread also carries the traffic and `/health`.
async fn load_aside(gateway: Arc<Gateway>, paths: Vec<PathBuf>, format: logs::Format) -> io::Result<Loaded> {
    let (done, loaded) = oneshot::channel();
    let thread = std::thread::Builder::new().name("loader".into()).stack_size(LOADER_STACK);
    thread.spawn(move || drop(done.send(load(&gateway, &paths, format))))?;
    loaded.await.map_err(|_| io::Error::other("the loader has panicked"))
}

/// The error says why the old configuration stays.
async fn reload(engine: &mut Engine, loaded: &mut Loaded, telemetry: &Telemetry) -> Result<(), String> {
    let Some(plan) = loaded.plan.take() else {
        refuse("the new one has errors".to_owned());
        return Err(loaded.report(false));
    };
    engine.apply(plan.clone()).await.map_err(|refused| refuse(refused.to_string()))?;
    telemetry.forget_others(&plan);
    tracing::info!("reloaded the configuration");
    Ok(())
}

/// Logs the reason, and gives it back.
fn refuse(reason: String) -> String {
    tracing::error!(target: UNTHROTTLED, "reload refused, so the old configuration stays: {reason}");
    reason
}

/// A run that ended by itself waits for as long as the log is being read, since it may report failed lines.
async fn flush_logs(signals: &mut Signals) {
    let deadline = async {
        while !signals.has_asked_to_stop {
            signals.asks_to_stop().await;
        }
        tokio::time::sleep(FLUSH_TIMEOUT).await;
    };
    tokio::select! {
        _ = tokio::task::spawn_blocking(stderr::flush) => {}
        () = deadline => {}
    }
}

/// On one core, a scheduler that never looks for other threads' work is cheaper.
fn runtime() -> io::Result<Runtime> {
    let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    if has_one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() }.enable_all().build()
}
