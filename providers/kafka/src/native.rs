//! The two calls that go straight to librdkafka's C interface, because the rdkafka crate's own fail us.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::time::Duration;
use std::{ptr, slice};

use pipe_api::Headers;
use rdkafka::ClientContext;
use rdkafka::bindings::{rd_kafka_flush, rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::client::Client;
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as OK;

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

/// Sends what a producer has queued, and blocks until every record's report has been served (`true`)
/// or `timeout` has passed.
/// The crate's `flush` returns from C at once, and so fails to cut `linger.ms` short.
pub fn flush(producer: &Client<impl ClientContext>, timeout: Duration) -> bool {
    // SAFETY: the handle lives as long as `producer`, and may be used from any thread.
    unsafe { rd_kafka_flush(producer.native_ptr(), timeout.as_millis() as i32) == OK }
}
