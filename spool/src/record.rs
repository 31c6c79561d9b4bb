//! A message as it is stored. `docs/spool.md` gives the layout.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::{Buf, BufMut, Bytes};
use pipe_api::{Headers, Message, Progress};

use crate::origin::{Bookmark, Spooled};
use crate::queue::Address;

/// The length of a field that is absent.
const NULL: u32 = u32::MAX;

pub fn encode(message: &Message) -> Vec<u8> {
    let id = message.origin.id();
    let meta = serde_json::to_vec(&message.origin.meta()).unwrap_or_default();
    let timestamp = message.timestamp.duration_since(UNIX_EPOCH).unwrap_or_default();

    let mut record = Vec::with_capacity(24 + id.len() + meta.len() + message.size());
    record.put_u64_le(u64::try_from(timestamp.as_nanos()).unwrap_or(u64::MAX));
    put_field(&mut record, Some(id.as_bytes()));
    put_field(&mut record, Some(&meta));
    put_field(&mut record, message.key.as_deref());
    for (name, value) in message.headers.iter_nullable() {
        put_field(&mut record, Some(name.as_bytes()));
        put_field(&mut record, value);
    }
    put_field(&mut record, None);
    record.put_slice(&message.body);
    record
}

/// `None` when the record is damaged.
pub fn decode(address: Address, mut record: &[u8], progress: Option<Progress>) -> Option<Message> {
    let bookmark = Bookmark { address, size: record.len() };
    let timestamp = UNIX_EPOCH + Duration::from_nanos(record.try_get_u64_le().ok()?);
    let (id, meta, key) = (take_field(&mut record)??, take_field(&mut record)??, take_field(&mut record)?);
    let mut headers = Headers::new();
    while let Some(name) = take_field(&mut record)? {
        headers.push_nullable(str::from_utf8(name).ok()?, take_field(&mut record)?);
    }
    let origin = Arc::new(Spooled::new(bookmark, id, meta, progress));
    let (body, key) = (Bytes::copy_from_slice(record), key.map(Bytes::copy_from_slice));
    Some(Message { body, tombstone: false, key, headers, timestamp, order: None, origin })
}

pub fn encode_progress(progress: &Progress) -> Vec<u8> {
    let unfinished = progress.unfinished.iter().flat_map(|pipe| pipe.to_le_bytes());
    progress.pipes.to_le_bytes().into_iter().chain(unfinished).collect()
}

pub fn decode_progress(mut stored: &[u8]) -> Option<Progress> {
    let pipes = stored.try_get_u64_le().ok()?;
    let (unfinished, []) = stored.as_chunks() else { return None };
    Some(Progress { pipes, unfinished: unfinished.iter().copied().map(u32::from_le_bytes).collect() })
}

fn put_field(record: &mut Vec<u8>, field: Option<&[u8]>) {
    record.put_u32_le(field.map_or(NULL, |field| field.len() as u32));
    record.put_slice(field.unwrap_or_default());
}

fn take_field<'a>(record: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match record.try_get_u32_le().ok()? {
        NULL => Some(None),
        length => record.split_off(..length as usize).map(Some),
    }
}
