//! Files, standard streams, timer and discard.

mod discard;
mod file_input;
mod file_io;
mod file_output;
mod line_reader;
mod line_writer;
mod stdin;
mod stdout;
mod timer;

pub use line_reader::{Line, lines};

pub fn register(registry: &mut pipe_api::Registry) {
    registry.input("file", file_input::FileInputSpec::configure);
    registry.input("stdin", |_| stdin::StdinSpec);
    registry.input("timer", timer::TimerSpec::configure);
    registry.output("file", file_output::FileOutputSpec::configure);
    registry.output("stdout", stdout::Stdout::configure);
    registry.output("discard", |_| discard::Discard);
}

/// Runs file I/O off the runtime's threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, pipe_api::Error> {
    tokio::task::spawn_blocking(work).await.map_err(pipe_api::Error::permanent)
}
