//! Writes one message a line, for `stdout` and `file`.

use pipe_api::config::Fields;
use pipe_api::{OutputTraits, Request, write_line};

/// The traits of an output that appends lines. Half a line cannot be taken back, so it has no timeout.
pub(crate) fn line_output_traits() -> OutputTraits {
    OutputTraits { max_count: 8192, keeps_order: true, concurrency: 1, timeout: None, ..OutputTraits::default() }
}

#[derive(Clone, Copy)]
pub(crate) enum Format {
    Lines,
    Raw,
}

impl Format {
    pub fn configure(fields: &mut Fields<'_>) -> Self {
        fields.choice(
            "format",
            &[("lines", Self::Lines), ("raw", Self::Raw)],
            "`lines` keeps each message on one line; `raw` writes it as it is, and a line break unless it ends in one.",
        )
    }

    pub fn write(self, out: &mut Vec<u8>, request: &Request) {
        match self {
            Self::Lines => write_line(out, &request.body, request.is_json),
            Self::Raw => {
                out.extend_from_slice(&request.body);
                if !request.body.ends_with(b"\n") {
                    out.push(b'\n');
                }
            }
        }
    }
}
