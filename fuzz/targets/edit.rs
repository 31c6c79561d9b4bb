//! The input is a line of JSON, then an edit a line.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| {
    if let Some((body, script)) = input.split_once('\n') {
        pipe_fuzz::edits_agree(body, script);
    }
});
