use std::ops::Range;
use std::sync::LazyLock;

use hcl_edit::structure::Body;
use pipe_api::config::{Diagnostic, Span};
use regex::Regex;

/// What people write that HCL refuses, each with the spelling that works. Group 1 is underlined.
const SLIPS: [(&str, &str); 7] = [
    (
        r"(?:^|[^$])(\$\{\{)",
        "HCL reads `${` as its own interpolation; write `$${{` for a dollar sign before a placeholder",
    ),
    (
        r"(?:^|[^%])(%\{)(?:[{%]|\s*[^\s~ife])",
        "HCL reads `%{` as its own directive; write `%%{` for a percent sign before a brace",
    ),
    (
        r#"(?:^|[^\\])(?:\\\\)*(\\[^\\"nrtuU])"#,
        r"a backslash in quotes starts an HCL escape; double it (`\\d` for `\d`), or use a heredoc",
    ),
    (
        r#"\{\{[^}"]*[^}"\\](")"#,
        r#"a quote ends the HCL string; inside a placeholder write 'single quotes' or \", or use a heredoc"#,
    ),
    (r"=\s*('|[“”])", "HCL strings take straight double quotes"),
    (
        r#"^[^=]*\{\s*\w+\s*=\s*(?:"[^"]*"|[\w.]+)\s*,?\s*(\w+)\s*[={]"#,
        "a block on one line holds one field; put each field on its own line",
    ),
    (r"^\s*\w+\s*=.*(,)\s*$", "fields are not separated by commas; remove this one"),
];

/// The first few of [`SLIPS`].
const HEREDOC_SLIPS: usize = 2;

pub fn parse(file: usize, text: &str) -> Result<Body, Diagnostic> {
    hcl_edit::parser::parse_body(text).map_err(|error| {
        let offset = text.floor_char_boundary(error.location().offset());
        let (range, help) = find_slip(text, offset, error.message())
            .map_or((offset..offset + 1, None), |(range, help)| (range, Some(help.to_owned())));
        Diagnostic::error(Span { file, start: range.start, end: range.end }, error.message()).help(help)
    })
}

/// Looks on the line of the error. An error in a heredoc may be placed at its start, so there the
/// search for the slips that a heredoc can hold goes on.
fn find_slip(text: &str, offset: usize, message: &str) -> Option<(Range<usize>, &'static str)> {
    static PATTERNS: LazyLock<Vec<Regex>> =
        LazyLock::new(|| SLIPS.iter().map(|(pattern, _)| Regex::new(pattern).expect("a fixed pattern")).collect());
    let start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    let (suspect, slips) = match message.contains("heredoc") {
        true => (&text[start..], HEREDOC_SLIPS),
        false => (text[start..].lines().next()?, SLIPS.len()),
    };
    PATTERNS.iter().zip(SLIPS).take(slips).find_map(|(pattern, (_, help))| {
        let found = pattern.captures(suspect)?.get(1)?;
        Some((start + found.start()..start + found.end(), help))
    })
}
