use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pipe_api::config::Fields;
use pipe_api::{Context, Error, Output, OutputSpec, OutputTraits, Request, Written, async_trait};

use crate::line_writer::{Format, line_output_traits};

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
        let mut text = Vec::with_capacity(batch.iter().map(|request| request.body.len() + 1).sum());
        let mut ends = Vec::with_capacity(batch.len());
        for request in batch {
            self.format.write(&mut text, request);
            ends.push(text.len());
        }
        let printed = tokio::task::spawn_blocking(move || print(&text)).await;
        match printed.unwrap_or_else(|panic| Err((0, panic.into()))) {
            Ok(()) => vec![Ok(None); batch.len()],
            Err((length, error)) => {
                let error = describe(&error);
                ends.iter().map(|&end| if end <= length { Ok(None) } else { Err(error.clone()) }).collect()
            }
        }
    }
}

/// An error comes with the number of bytes that were written before it.
fn print(text: &[u8]) -> Result<(), (usize, io::Error)> {
    /// Whether a failed write left half a line. The lock keeps two outputs from mixing their lines.
    static IS_TORN: Mutex<bool> = Mutex::new(false);
    let mut is_torn = IS_TORN.lock();
    if *is_torn {
        write_all(b"\n").map_err(|(_, error)| (0, error))?;
    }
    let written = write_all(text);
    *is_torn = matches!(written, Err((length @ 1.., _)) if text[length - 1] != b'\n');
    written
}

/// Goes past the standard library's line buffer, which hides how much of a failed write got out.
fn write_all(text: &[u8]) -> Result<(), (usize, io::Error)> {
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned().map_err(|error| (0, error))?);
    let mut length = 0;
    while length < text.len() {
        match stdout.write(&text[length..]) {
            Ok(0) => return Err((length, io::ErrorKind::WriteZero.into())),
            Ok(count) => length += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            // The program that started this one may have made the pipe non-blocking.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => std::thread::sleep(Duration::from_millis(2)),
            Err(error) => return Err((length, error)),
        }
    }
    Ok(())
}

fn describe(error: &io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Error::fatal("standard output was closed by the program that read it"),
        _ => Error::transient(format!("cannot write to standard output: {error}")),
    }
}
