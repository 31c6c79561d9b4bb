//! Files, standard streams, timer and discard.

mod discard;
mod line_reader;
mod line_writer;
mod stdin;
mod stdout;
mod timer;

pub use line_reader::{Line, lines};

pub fn register(registry: &mut pipe_api::Registry) {
    registry.input("stdin", |_| stdin::StdinSpec);
    registry.input("timer", timer::TimerSpec::configure);
    registry.output("stdout", stdout::Stdout::configure);
    registry.output("discard", |_| discard::Discard);
}
