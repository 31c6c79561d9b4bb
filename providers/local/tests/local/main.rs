mod conformance;
mod examples;
mod file_input;
mod file_output;
mod finished;
mod rotation;
mod standard;

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use pipe_testharness::{Gateway, eventually};

/// One pipe from an input to an output, each given as its type and fields.
fn copy(input: (&str, &str), output: (&str, &str), action: &str) -> String {
    let block = |kind, name, (provider, fields)| format!("{kind} \"{provider}\" \"{name}\" {{\n{fields}\n}}\n");
    let pipe = format!("pipe \"copy\" {{\ninput = \"in\"\naction {{\noutput = \"out\"\n{action}\n}}\n}}\n");
    block("input", "in", input) + &block("output", "out", output) + &pipe
}

fn print_files(fields: &str) -> String {
    copy(("file", fields), ("stdout", ""), "")
}

fn numbered(numbers: Range<usize>) -> String {
    numbers.map(|number| format!("line {number:05}\n")).collect()
}

fn sorted(text: &str) -> String {
    let mut lines: Vec<_> = text.split_inclusive('\n').collect();
    lines.sort_unstable();
    lines.concat()
}

fn append(path: impl AsRef<Path>, text: impl AsRef<[u8]>) {
    File::options().append(true).create(true).open(path).unwrap().write_all(text.as_ref()).unwrap();
}

async fn wait_for_text(path: impl AsRef<Path>, text: &str) {
    let what = format!("{text:.200?} in {}", path.as_ref().display());
    eventually(&what, async || fs::read_to_string(&path).is_ok_and(|found| found == text)).await;
}

/// Asserts that the gateway prints exactly the lines `0..count`, in order, and stops it.
async fn assert_prints_in_order(gateway: &mut Gateway, count: usize) {
    gateway.wait_for_lines(count).await;
    assert_eq!(gateway.stop().await, Some(0));
    assert_eq!(gateway.stdout(), numbered(0..count));
}
