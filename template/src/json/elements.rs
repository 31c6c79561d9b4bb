use bytes::Bytes;

use super::scan::{scan, skip_space};

/// The elements of a JSON list, each sliced from it when asked for.
#[derive(Clone, Debug)]
pub struct Elements {
    list: Bytes,
    /// The offset of the bracket or comma before the next element.
    at: usize,
}

impl Elements {
    pub(crate) fn new(list: Bytes) -> Self {
        Self { list, at: 0 }
    }
}

impl Iterator for Elements {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let start = skip_space(&self.list, self.at + 1);
        // The list is valid, so the scan fails only at or past its closing bracket.
        let end = scan(&self.list, start, |_| ()).ok()?.span.end as usize;
        self.at = skip_space(&self.list, end);
        Some(self.list.slice(start..end))
    }
}
