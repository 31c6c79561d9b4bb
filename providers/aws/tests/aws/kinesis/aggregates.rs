//! The fixtures were made with aws-kinesis-agg 1.2.3.

use md5::{Digest, Md5};
use pipe_aws::{UserRecord, split_aggregate};
use pipe_testharness::Gateway;
use pipe_testharness::conformance::Provider;

use super::{FIRST_SHARD, Stream};
use crate::rig::{into_stdout, sorted};

/// `member 0` to `member 5`, under `key-0` and `key-1` in turn.
pub const SIX_MEMBERS: &[u8] = include_bytes!("../fixtures/six-members.kpl");
const HASH_KEYS: &[u8] = include_bytes!("../fixtures/hash-keys.kpl");

fn sealed(protobuf: &[u8]) -> Vec<u8> {
    [&SIX_MEMBERS[..4], protobuf, &Md5::digest(protobuf)].concat()
}

#[test]
fn members_come_out_with_their_own_keys() {
    let member = |key: &'static str, data: Vec<u8>| UserRecord { key: key.into(), data: data.into() };
    let expected = vec![member("żółć", (0..=255).collect()), member("other", Vec::new())];
    assert_eq!(split_aggregate(HASH_KEYS), Some(expected));
}

#[test]
fn a_damaged_aggregate_is_an_ordinary_record() {
    for at in 0..SIX_MEMBERS.len() {
        let mut changed = SIX_MEMBERS.to_vec();
        changed[at] ^= 1;
        assert_eq!((split_aggregate(&changed), split_aggregate(&SIX_MEMBERS[..at])), (None, None), "byte {at}");
    }
    let (no_members, no_such_key, cut_short) = (b"\x0a\x01k", b"\x0a\x01k\x1a\x02\x08\x01", b"\x1a\xff\xff\xff\x7f");
    for protobuf in [&no_members[..], no_such_key, cut_short] {
        assert_eq!(split_aggregate(&sealed(protobuf)), None);
    }
}

#[tokio::test]
#[ignore = "needs Kinesis"]
async fn each_member_is_a_message_with_its_own_id() {
    let stream = Stream::with_shards(1).await;
    let (aggregate, plain) = (stream.put(SIX_MEMBERS).await, stream.put(b"plain").await);
    let input = stream.input() + "max_in_flight = 4";
    let gateway = Gateway::start(into_stdout("kinesis", &input, "{{ Raw }} {{ Key }} {{ ID }}")).await;

    let shard = format!("{}:{FIRST_SHARD}", stream.name);
    let members = (0..6).map(|n| format!("member {n} key-{} {shard}:{aggregate}.{n}", n % 2));
    let expected = Vec::from_iter(members.chain([format!("plain outer {shard}:{plain}")]));
    assert_eq!(sorted(gateway.wait_for_lines(7).await), expected);
}
