//! The Kinesis Producer Library's format for many messages in one record.

use bytes::Bytes;
use md5::{Digest, Md5};
use prost::Message;

const MAGIC: [u8; 4] = [0xF3, 0x89, 0x9A, 0xC2];

/// One of the messages in an aggregate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserRecord {
    pub key: Bytes,
    pub data: Bytes,
}

#[derive(Message)]
struct Aggregate {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    keys: Vec<Bytes>,
    #[prost(message, repeated, tag = "3")]
    records: Vec<Member>,
}

#[derive(Message)]
struct Member {
    #[prost(uint64, tag = "1")]
    key_index: u64,
    #[prost(bytes = "bytes", tag = "3")]
    data: Bytes,
}

/// The messages in a KPL aggregate; `None` for any other record, which is then a message itself.
///
/// Each is a copy, so that one slow message does not keep the whole record in memory.
pub fn split_aggregate(record: &[u8]) -> Option<Vec<UserRecord>> {
    let (protobuf, digest) = record.strip_prefix(&MAGIC)?.split_last_chunk::<16>()?;
    if Md5::digest(protobuf)[..] != digest[..] {
        return None;
    }
    let Aggregate { keys, records } = Aggregate::decode(protobuf).ok().filter(|all| !all.records.is_empty())?;
    let with_key = |Member { key_index, data }| {
        Some(UserRecord { key: keys.get(usize::try_from(key_index).ok()?)?.clone(), data })
    };
    records.into_iter().map(with_key).collect()
}
