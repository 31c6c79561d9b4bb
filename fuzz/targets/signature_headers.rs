//! The input is a timestamp header, a line break and a signature header.
#![no_main]

#[path = "../../providers/http/src/signature/parse.rs"]
mod parse;

use parse::Encoding;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (timestamp, header) = input.split_once('\n').unwrap_or(("", input));
    let untimed = [parse::plain(header, "sha256=", Encoding::Hex), parse::plain(header, "", Encoding::Base64)];
    let timed =
        [parse::stripe(header), parse::slack(header, timestamp), parse::standard_webhooks(header, "id", timestamp)];
    assert!(untimed.iter().chain(&timed).flatten().all(|claim| !claim.signatures.is_empty()));
    for claim in timed.iter().flatten() {
        assert!(claim.preamble.contains(&claim.timestamp.unwrap().to_string()), "the time that is checked is signed");
    }
});
