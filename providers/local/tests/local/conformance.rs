use pipe_testharness::conformance;
use pipe_testharness::conformance::{Provider, Record};
use tempfile::TempDir;

struct Log {
    folder: TempDir,
    consumed: usize,
}

impl Provider for Log {
    const TYPE: &str = "file";

    async fn create() -> Self {
        Self { folder: TempDir::new().unwrap(), consumed: 0 }
    }

    fn input(&self) -> String {
        format!("path = {:?}", self.folder.path().join("log"))
    }

    fn output(&self) -> String {
        self.input()
    }

    async fn publish(&self, records: &[Record]) {
        for record in records {
            crate::append(self.folder.path().join("log"), [&record.body[..], b"\n"].concat());
        }
    }

    async fn consume(&mut self) -> Vec<Record> {
        let bytes = std::fs::read(self.folder.path().join("log")).unwrap_or_default();
        let lines = bytes.split_inclusive(|&byte| byte == b'\n').filter_map(|line| line.strip_suffix(b"\n"));
        let records: Vec<_> = lines.skip(self.consumed).map(|line| Record::new(line.to_vec())).collect();
        self.consumed += records.len();
        records
    }
}

conformance!(Log, [order, redelivery, crash_order]);
