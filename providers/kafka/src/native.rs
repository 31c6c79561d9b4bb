//! The calls that go straight to librdkafka's C interface, because the rdkafka crate's own fail us.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::time::Duration;
use std::{ptr, slice};

use pipe_api::Headers;
use rdkafka::bindings::{
    rd_kafka_commit_queue, rd_kafka_flush, rd_kafka_header_get_all, rd_kafka_message_headers,
    rd_kafka_message_leader_epoch, rd_kafka_queue_destroy, rd_kafka_queue_get_consumer,
    rd_kafka_topic_partition_list_find,
};
use rdkafka::client::Client;
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as OK;
use rdkafka::{ClientContext, TopicPartitionList};

/// A record's headers. The crate panics on a name that is not UTF-8, and any producer can write one.
pub fn headers(record: &BorrowedMessage<'_>) -> Headers {
    let mut headers = Headers::new();
    let mut list = ptr::null_mut();
    let (mut index, mut name, mut value, mut length) = (0, ptr::null(), ptr::null(), 0);
    // SAFETY: `record` owns the list and all that it points to, and outlives this block. After a
    // successful call `name` is a C string, and `value` is null or points to `length` bytes.
    unsafe {
        if rd_kafka_message_headers(record.ptr(), &mut list) == OK {
            while rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut length) == OK {
                let bytes = (!value.is_null()).then(|| slice::from_raw_parts(value.cast(), length));
                headers.push_nullable(&CStr::from_ptr(name).to_string_lossy(), bytes);
                index += 1;
            }
        }
    }
    headers
}

/// The epoch of the leader that wrote a record, which the crate does not offer.
pub fn leader_epoch(record: &BorrowedMessage<'_>) -> Option<u64> {
    // SAFETY: the pointer is valid while `record` lives.
    unsafe { rd_kafka_message_leader_epoch(record.ptr()) }.try_into().ok()
}

/// The metadata of a partition's commit. The crate panics unless it is UTF-8, and any client can write it.
pub fn metadata(list: &TopicPartitionList, topic: &str, partition: i32) -> Option<Vec<u8>> {
    let topic = CString::new(topic).ok()?;
    // SAFETY: the entry is null or belongs to `list`, and its `metadata` is null or points to `metadata_size` bytes.
    unsafe {
        let entry = rd_kafka_topic_partition_list_find(list.ptr(), topic.as_ptr(), partition).as_ref()?;
        (!entry.metadata.is_null()).then(|| slice::from_raw_parts(entry.metadata.cast(), entry.metadata_size).to_vec())
    }
}

/// Commits without waiting. The result comes to `commit_callback`, which that of the crate's own never does.
pub fn commit(consumer: &Client<impl ClientContext>, offsets: &TopicPartitionList) {
    // SAFETY: the handle lives as long as `consumer`. The call copies the list, and takes its own
    // reference to the queue.
    unsafe {
        let queue = rd_kafka_queue_get_consumer(consumer.native_ptr());
        if !queue.is_null() {
            rd_kafka_commit_queue(consumer.native_ptr(), offsets.ptr(), queue, None, ptr::null_mut());
            rd_kafka_queue_destroy(queue);
        }
    }
}

/// Sends what a producer has queued, and blocks until every record's report has been served (`true`)
/// or `timeout` has passed.
/// The crate's `flush` returns from C at once, and so fails to cut `linger.ms` short.
pub fn flush(producer: &Client<impl ClientContext>, timeout: Duration) -> bool {
    // SAFETY: the handle lives as long as `producer`, and may be used from any thread.
    unsafe { rd_kafka_flush(producer.native_ptr(), timeout.as_millis() as i32) == OK }
}
