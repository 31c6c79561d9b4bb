use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use parking_lot::Mutex;
use pipe_api::config::Fields;
use pipe_api::{Context, Error, Output, OutputSpec, OutputTraits, Request, Written, async_trait};

use crate::blocking;
use crate::line_writer::{CutShort, Format, line_output_traits, write_all};

#[derive(Clone, Copy)]
pub struct Stdout {
    format: Format,
}

impl Stdout {
    pub fn configure(fields: &mut Fields<'_>) -> Self {
        Self { format: Format::configure(fields) }
    }
}

#[async_trait]
impl OutputSpec for Stdout {
    fn traits(&self) -> OutputTraits {
        line_output_traits()
    }

    async fn open(&self, _: &Context) -> Result<Box<dyn Output>, Error> {
        Ok(Box::new(*self))
    }
}

#[async_trait]
impl Output for Stdout {
    async fn write(&self, batch: &[Arc<Request>]) -> Vec<Written> {
        let lines = self.format.lines(batch);
        let printed =
            blocking(move || print(&lines.text).map_err(|cut| (lines.count_within(cut.length), describe(&cut.error))));
        let mut results = vec![Ok(None); batch.len()];
        if let Err((count, error)) = printed.await.unwrap_or_else(|error| Err((0, error))) {
            results[count..].fill(Err(error));
        }
        results
    }
}

/// Goes past the standard library's line buffer, which hides how much of a failed write got out.
fn print(text: &[u8]) -> Result<(), CutShort> {
    /// Whether a failed write left half a line. The lock keeps two outputs from mixing their lines.
    static IS_TORN: Mutex<bool> = Mutex::new(false);
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut is_torn = IS_TORN.lock();
    if *is_torn {
        write_all(&stdout, b"\n")?;
    }
    let written = write_all(&stdout, text);
    *is_torn = matches!(written, Err(CutShort { length: length @ 1.., .. }) if text[length - 1] != b'\n');
    written
}

fn describe(error: &io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Error::fatal("standard output was closed by the program that read it"),
        _ => Error::outage(format!("cannot write to standard output: {error}")),
    }
}
