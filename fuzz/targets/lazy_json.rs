//! The input is a body.
#![no_main]

libfuzzer_sys::fuzz_target!(|body: &[u8]| pipe_fuzz::lazy_json_agrees(body));
