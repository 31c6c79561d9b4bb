//! `nats_queue`: JetStream, which stores messages until they are acknowledged.

mod api;
mod consumer;
mod delivery;
mod input;
mod output;
mod pull;
mod streams;

pub use input::QueueInputSpec;
pub use output::QueueOutputSpec;
pub use streams::Streams;

use pipe_api::config::Fields;

const MAX_NAME_LENGTH: usize = 255;

/// Whether a stream or a consumer can be called this.
fn is_name(name: &str) -> bool {
    let is_refused = |c: char| c.is_whitespace() || c.is_control() || ".*>/\\".contains(c);
    (1..=MAX_NAME_LENGTH).contains(&name.len()) && !name.contains(is_refused)
}

fn declare_name(fields: &mut Fields<'_>, field: &'static str, help: &'static str) -> Option<String> {
    let name: String = fields.optional(field, help)?;
    if !is_name(&name) {
        fields.invalid(field, format!("bad `{field}`: expected a name without spaces, `.`, `*`, `>` or slashes"));
    }
    Some(name)
}
