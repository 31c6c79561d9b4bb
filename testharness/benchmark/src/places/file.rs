use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::PathBuf;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use tempfile::NamedTempFile;

use super::{Address, Backlog, Place, stride};

/// A file with a message on each line.
pub struct Lines {
    file: NamedTempFile,
    address: fn(PathBuf) -> Address,
    uncounted: BufReader<File>,
    count: u64,
}

impl Lines {
    pub fn create(address: fn(PathBuf) -> Address) -> Result<Self> {
        let file = NamedTempFile::with_prefix("bench-")?;
        Ok(Self { uncounted: BufReader::with_capacity(1 << 18, file.reopen()?), file, address, count: 0 })
    }
}

#[async_trait(?Send)]
impl Place for Lines {
    fn address(&self) -> Address {
        (self.address)(self.file.path().into())
    }

    async fn fill(&self, mut backlog: Backlog<'_>) -> Result<()> {
        let mut writer = BufWriter::with_capacity(1 << 18, self.file.as_file());
        backlog.try_for_each(|(_, body)| writeln!(writer, "{body}"))?;
        Ok(writer.flush()?)
    }

    async fn count(&mut self) -> Result<u64> {
        while let chunk @ [_, ..] = self.uncounted.fill_buf()? {
            let length = chunk.len();
            self.count += memchr::memchr_iter(b'\n', chunk).count() as u64;
            self.uncounted.consume(length);
        }
        Ok(self.count)
    }

    async fn samples(&mut self) -> Result<Vec<Bytes>> {
        let lines = BufReader::new(self.file.reopen()?).split(b'\n').take(self.count as usize);
        lines.step_by(stride(self.count)).map(|line| Ok(line?.into())).collect()
    }
}
