//! Reads a record's headers through librdkafka's C interface, because the rdkafka crate panics on
//! a name that is not UTF-8, and any producer can write one.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::{ptr, slice};

use pipe_api::Headers;
use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as FOUND;

pub fn read(record: &BorrowedMessage<'_>) -> Headers {
    let mut headers = Headers::new();
    let mut list = ptr::null_mut();
    let (mut index, mut name, mut value, mut length) = (0, ptr::null(), ptr::null(), 0);
    // SAFETY: `record` owns the list and all that it points to, and outlives this block. After a
    // successful call `name` is a C string, and `value` is null or points to `length` bytes.
    unsafe {
        if rd_kafka_message_headers(record.ptr(), &mut list) == FOUND {
            while rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut length) == FOUND {
                let bytes = (!value.is_null()).then(|| slice::from_raw_parts(value.cast(), length));
                headers.push_nullable(&CStr::from_ptr(name).to_string_lossy(), bytes);
                index += 1;
            }
        }
    }
    headers
}
