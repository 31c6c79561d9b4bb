//! Where waiting messages go when others need the memory.
//!
//! It is only a cache: the messages are still unacknowledged at their source. So its files have no
//! names, are never synced, and vanish with the process, and their layout is no stored format.

mod files;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use parking_lot::Mutex;
use pipe_api::{Error, Headers, Input, Message, OrderKey, Receipt, Reply};
use serde::{Deserialize, Serialize};

use self::files::Files;
use super::scheduler::{NewCopy, RecordId, Stored, Transfer};
use crate::engine::job::{Notes, Ticket, Unfinished};

pub struct Overflow(Arc<Mutex<Files>>);

pub struct WriteResult {
    /// Each message with its new copy; `None` after the error.
    pub copies: Vec<(Transfer, Option<NewCopy>)>,
    pub error: Option<Error>,
    pub on_disk: usize,
}

type StoredHeaders = Vec<(String, Option<Bytes>)>;
/// Status, headers and body.
type StoredReply = (Option<u16>, StoredHeaders, Bytes);

/// A message but for its body, which follows it.
#[derive(Serialize, Deserialize)]
struct StoredMessage {
    tombstone: bool,
    key: Option<Bytes>,
    headers: StoredHeaders,
    /// Whether it is before 1970, and how far from it.
    timestamp: (bool, std::time::Duration),
    order: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct StoredNotes {
    done: Vec<(u64, u64)>,
    replies: Vec<((u64, u32), StoredReply)>,
    unfinished: Vec<Unfinished>,
}

impl Overflow {
    /// Without a `folder` that can be written to, it uses the system's temporary one.
    pub fn new(folder: Option<PathBuf>, max_bytes: usize) -> Self {
        Self(Arc::new(Mutex::new(Files::new(folder, max_bytes))))
    }

    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce(&mut Files) -> T + Send + 'static) -> T {
        let files = self.0.clone();
        // On a paused clock, another thread would make the order of events a matter of chance.
        if cfg!(test) {
            return work(&mut files.lock());
        }
        match tokio::task::spawn_blocking(move || work(&mut files.lock())).await {
            Ok(result) => result,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down.
            Err(_) => std::future::pending().await,
        }
    }

    pub async fn write(&self, transfers: Vec<Transfer>) -> WriteResult {
        self.blocking(|files| {
            let (mut copies, mut error) = (Vec::with_capacity(transfers.len()), None);
            let mut flushed = 0;
            let count = transfers.len();
            for transfer in transfers {
                let copy =
                    transfer.ticket.as_ref().filter(|_| error.is_none()).map(|ticket| append(files, &transfer, ticket));
                copies.push((transfer, copy));
                if error.is_none() && (files.should_flush() || copies.len() == count) {
                    if let Err(cause) = files.flush() {
                        error = Some(Error::transient(format!("cannot write waiting messages to disk ({cause})")));
                        copies[flushed..].iter_mut().for_each(|(_, copy)| *copy = None);
                    }
                    flushed = copies.len();
                }
            }
            WriteResult { copies, error, on_disk: files.size() }
        })
        .await
    }

    /// Returns the size of the files.
    pub async fn free(&self, records: Vec<RecordId>) -> usize {
        self.blocking(|files| {
            files.free(records);
            files.size()
        })
        .await
    }

    /// A ticket for each, from memory, from here, or from the input itself.
    pub async fn read(
        &self,
        transfers: &[Transfer],
        input: &dyn Input,
        name: &Arc<str>,
    ) -> Result<Vec<Arc<Ticket>>, Error> {
        let missing = || transfers.iter().filter(|transfer| transfer.ticket.is_none());
        let bookmarks: Vec<Receipt> =
            missing().filter(|one| one.copy.body.is_none()).map(|one| one.receipt.clone()).collect();
        let mut reread = if bookmarks.is_empty() { Vec::new() } else { input.reread(&bookmarks).await? }.into_iter();
        let ids: Vec<RecordId> =
            missing().flat_map(|transfer| [transfer.copy.body, transfer.copy.notes]).flatten().collect();
        let records = match ids.is_empty() {
            true => Ok(Vec::new()),
            false => self.blocking(|files| ids.into_iter().map(|id| files.read(id)).collect()).await,
        };
        let unreadable = |cause: io::Error| {
            Error::permanent(format!(
                "cannot read waiting messages back from disk ({cause}); a restart reads them from the source"
            ))
        };
        let mut records = records.map_err(unreadable)?.into_iter();
        let ticket = |transfer: &Transfer| {
            if let Some(ticket) = &transfer.ticket {
                return Some(ticket.clone());
            }
            let message = match transfer.copy.body {
                Some(_) => decode_message(records.next()?, transfer.receipt.clone())?,
                None => reread.next()?,
            };
            let notes = transfer.copy.notes.map_or(Some(Notes::default()), |_| decode_notes(&records.next()?))?;
            Some(Ticket::new(message, name, transfer.serial, transfer.received, notes))
        };
        transfers.iter().map(ticket).collect::<Option<_>>().ok_or_else(|| unreadable(io::ErrorKind::InvalidData.into()))
    }
}

fn append(files: &mut Files, transfer: &Transfer, ticket: &Ticket) -> NewCopy {
    let (message, notes) = (ticket.scope.message(), ticket.has_notes().then(|| ticket.notes()));
    let bookmark = message.origin.bookmark();
    let body = transfer.copy.body.or_else(|| {
        let since_1970 = message.timestamp.duration_since(SystemTime::UNIX_EPOCH);
        let stored = || StoredMessage {
            tombstone: message.tombstone,
            key: message.key.clone(),
            headers: encode_headers(&message.headers),
            timestamp: since_1970.map_or_else(|before| (true, before.duration()), |after| (false, after)),
            order: message.order.map(|order| order.0),
        };
        bookmark.is_none().then(|| files.append(&stored(), &message.body))
    });
    let encode_reply = |(key, reply): (&(u64, u32), &Arc<Reply>)| {
        (*key, (reply.status, encode_headers(&reply.headers), reply.body.clone()))
    };
    let stored = notes.map(|notes| StoredNotes {
        done: notes.done.iter().map(|(key, elements)| (*key, *elements)).collect(),
        replies: notes.replies.iter().map(encode_reply).collect(),
        unfinished: notes.unfinished.to_vec(),
    });
    (Stored { body, notes: stored.map(|stored| files.append(&stored, &[])) }, bookmark)
}

fn decode_message(record: Bytes, origin: Receipt) -> Option<Message> {
    let (stored, body) = postcard::take_from_bytes::<StoredMessage>(&record).ok()?;
    let timestamp = match stored.timestamp {
        (true, before) => SystemTime::UNIX_EPOCH - before,
        (false, after) => SystemTime::UNIX_EPOCH + after,
    };
    let (headers, order) = (decode_headers(&stored.headers), stored.order.map(OrderKey));
    Some(Message {
        body: record.slice_ref(body),
        tombstone: stored.tombstone,
        key: stored.key,
        headers,
        timestamp,
        order,
        origin,
    })
}

fn decode_notes(record: &[u8]) -> Option<Notes> {
    let StoredNotes { done, replies, unfinished } = postcard::from_bytes(record).ok()?;
    let reply = |(key, (status, headers, body)): (_, StoredReply)| {
        (key, Arc::new(Reply { status, headers: decode_headers(&headers), body }))
    };
    Some(Notes {
        done: done.into_iter().collect(),
        replies: replies.into_iter().map(reply).collect(),
        unfinished: unfinished.into(),
    })
}

fn encode_headers(headers: &Headers) -> StoredHeaders {
    headers.iter_nullable().map(|(name, value)| (name.to_owned(), value.map(Bytes::copy_from_slice))).collect()
}

fn decode_headers(stored: &StoredHeaders) -> Headers {
    let mut headers = Headers::new();
    stored.iter().for_each(|(name, value)| headers.push_nullable(name, value.as_deref()));
    headers
}
