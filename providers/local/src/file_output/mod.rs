//! The `file` output: appends lines, and syncs once a batch.

mod appender;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use pipe_api::config::{ByteSize, Fields, Place, Templated, Text};
use pipe_api::{Context, Error, Output, OutputSpec, OutputTraits, Request, Written, async_trait};

use self::writer::Writer;
use crate::blocking;
use crate::line_writer::{Format, line_output_traits};

#[derive(Clone)]
pub struct FileOutputSpec {
    folder: PathBuf,
    path: Templated,
    format: Format,
    rotate: Option<Rotate>,
}

#[derive(Clone, Copy)]
struct Rotate {
    size: u64,
    keep: Option<u32>,
}

impl FileOutputSpec {
    pub fn configure(fields: &mut Fields<'_>) -> Self {
        let path: Text = fields.required("path", "The file to append to; it and its folders are made when needed.");
        let path = fields.templated("path", path, Place::Path);
        if path.constant().is_some_and(|path| path.is_empty() || path.ends_with('/')) {
            fields.invalid("path", "`path` must end in the name of a file");
        }
        let format = Format::configure(fields);
        let rotate =
            fields.block("rotate", "Renames a full file to `PATH.1`, that to `PATH.2`, and so on.", |fields| {
                let ByteSize(size) = fields.positive("size", "100MiB", "The size that a file may reach.");
                let keep = fields.optional("keep", "How many rotated files are kept; without it, all are.");
                if keep == Some(0) {
                    fields.invalid("keep", "`keep` must be more than zero; leave it out to keep every file");
                }
                Rotate { size: size as u64, keep }
            });
        Self { folder: fields.folder().into(), path, format, rotate }
    }
}

#[async_trait]
impl OutputSpec for FileOutputSpec {
    fn traits(&self) -> OutputTraits {
        line_output_traits()
    }

    async fn open(&self, _: &Context) -> Result<Box<dyn Output>, Error> {
        Ok(Box::new(FileOutput(Arc::new(Mutex::new(Writer::new(self.clone()))))))
    }
}

struct FileOutput(Arc<Mutex<Writer>>);

#[async_trait]
impl Output for FileOutput {
    async fn write(&self, batch: &[Arc<Request>]) -> Vec<Written> {
        let (writer, requests) = (self.0.clone(), batch.to_vec());
        blocking(move || writer.lock().write(&requests)).await.unwrap_or_else(|error| vec![Err(error); batch.len()])
    }

    async fn close(&self) {
        let writer = self.0.clone();
        let _ = blocking(move || writer.lock().close_all()).await;
    }
}
