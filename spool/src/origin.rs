//! The two receipts of a spooled message.

use std::sync::Arc;

use pipe_api::{Meta, Origin, Progress, Receipt};

use crate::queue::Address;

/// All that is needed to settle a message or to read it again.
#[derive(Clone, Copy)]
pub struct Bookmark {
    pub address: Address,
    pub size: usize,
}

impl Bookmark {
    pub fn of(receipt: &Receipt) -> Option<Self> {
        receipt.downcast_ref::<Spooled>().map(|spooled| spooled.bookmark).or_else(|| receipt.downcast_ref().copied())
    }
}

impl Origin for Bookmark {
    /// The message's own id comes with reading it again.
    fn id(&self) -> String {
        format!("{}-{}", self.address.segment, self.address.row)
    }

    fn position(&self) -> String {
        format!("record {} of the spool's segment {}", self.address.row, self.address.segment)
    }

    fn bookmark(&self) -> Option<Receipt> {
        Some(Arc::new(*self))
    }
}

pub struct Spooled {
    bookmark: Bookmark,
    id_and_meta: Box<[u8]>,
    id_length: usize,
    progress: Option<Box<Progress>>,
}

impl Spooled {
    pub fn new(bookmark: Bookmark, id: &[u8], meta: &[u8], progress: Option<Progress>) -> Self {
        Self {
            bookmark,
            id_and_meta: [id, meta].concat().into(),
            id_length: id.len(),
            progress: progress.map(Box::new),
        }
    }
}

impl Origin for Spooled {
    fn id(&self) -> String {
        String::from_utf8_lossy(&self.id_and_meta[..self.id_length]).into_owned()
    }

    fn meta(&self) -> Meta {
        serde_json::from_slice(&self.id_and_meta[self.id_length..]).unwrap_or_default()
    }

    fn position(&self) -> String {
        format!("spooled message {}", self.id())
    }

    fn progress(&self) -> Option<Progress> {
        self.progress.as_deref().cloned()
    }

    fn bookmark(&self) -> Option<Receipt> {
        self.bookmark.bookmark()
    }
}
