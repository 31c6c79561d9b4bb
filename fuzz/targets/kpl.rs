//! The input is a Kinesis record, and then the contents of an aggregate whose digest is right.
#![no_main]

// The file alone, which spares a build of the AWS clients.
#[path = "../../providers/aws/src/kinesis/aggregate.rs"]
mod aggregate;

use md5::{Digest, Md5};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let sealed = [b"\xF3\x89\x9A\xC2", input, &Md5::digest(input)].concat();
    for members in [input, &sealed].into_iter().filter_map(aggregate::split_aggregate) {
        assert!(!members.is_empty(), "a record must not vanish");
        assert!(members.iter().map(|member| member.data.len()).sum::<usize>() <= input.len());
    }
});
