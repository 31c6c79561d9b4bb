//! Telling the Go spelling from MiniJinja's, and cutting it into text and actions.

use std::sync::LazyLock;

use regex::Regex;

use crate::CompileError;
use crate::error::Tag;
use crate::path::Variable;
use crate::syntax::Source;

const QUOTED: &str = r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`"#;

fn regex(pattern: &str) -> Regex {
    Regex::new(&format!("(?s){pattern}")).expect("a valid pattern")
}

static STRING: LazyLock<Regex> = LazyLock::new(|| regex(QUOTED));
/// An action, or else what MiniJinja would not look into.
static TAG: LazyLock<Regex> = LazyLock::new(|| {
    let hidden = r"\{#.*?#\}|\{%[-+]?\s*raw\b.*?endraw\s*[-+]?%\}|\{%.*?%\}";
    regex(&format!(r"{hidden}|\{{\{{(?:-\s)?\s*(/\*|(?:{QUOTED}|.)*?\}}\}})"))
});
static GO_ONLY: LazyLock<Regex> = LazyLock::new(|| {
    let dot_or_dollar = r"\A\.[^0-9]|[\s(|,]\.[A-Z]|\$";
    let call_without_parentheses = r#"(?:\A|[|(])\s*(\w+)\s+["0-9]"#;
    regex(&format!(r"\A/\*|\A(?:if|with|define|template|block)\s|{dot_or_dollar}|{call_without_parentheses}"))
});
static ACTION: LazyLock<Regex> =
    LazyLock::new(|| regex(&format!(r#"\A\{{\{{(-\s)?(\s*/\*.*?\*/\s*?|(?:{QUOTED}|[^"'`])*?)(\s-)?\}}\}}"#)));
static STATEMENT: LazyLock<Regex> = LazyLock::new(|| regex(r"\{%[-+]?\s*(?:if|for|set|with|filter|raw)\b.*?%\}"));

/// Whether any action has something that only Go's syntax allows.
pub fn is_go(text: &str) -> bool {
    TAG.captures_iter(text).filter_map(|tag| tag.get(1)).any(|action| {
        let action = STRING.replace_all(action.as_str(), "\"");
        let is_go_call = |found: regex::Captures<'_>| found.get(1).is_none_or(|word| word.as_str() != "not");
        Variable::named(super::keyword(&action).0, Variable::ALL).is_none()
            && GO_ONLY.captures_iter(&action).any(is_go_call)
    })
}

pub enum Piece<'a> {
    Text(&'a str),
    Action(&'a str, Tag),
}

/// Leaves out comments, and the white space that `{{-` and `-}}` trim.
pub fn split(source: &Source) -> Result<Vec<Piece<'_>>, CompileError> {
    let (mut pieces, mut at) = (Vec::new(), 0);
    loop {
        let rest = &source.text[at..];
        let text = &rest[..rest.find("{{").unwrap_or(rest.len())];
        if let Some(statement) = STATEMENT.find(text) {
            return Err(mixed_spellings().at(&source.tag(at + statement.start()..at + statement.end())));
        }
        at += text.len();
        if at == source.text.len() {
            pieces.push(Piece::Text(text));
            return Ok(pieces);
        }
        let unclosed = || CompileError::new("this action, or a string in it, is never closed");
        let action =
            ACTION.captures(&source.text[at..]).ok_or_else(|| unclosed().at(&source.tag(source.rest_of_line(at))))?;
        pieces.push(Piece::Text(if action.get(1).is_some() { text.trim_ascii_end() } else { text }));
        let end = at + action[0].len();
        let inside = action.get(2).map_or("", |inside| inside.as_str().trim());
        if !(inside.starts_with("/*") && inside.ends_with("*/")) {
            pieces.push(Piece::Action(inside, source.tag(at..end)));
        }
        at =
            if action.get(3).is_some() { source.text.len() - source.text[end..].trim_ascii_start().len() } else { end };
    }
}

pub fn mixed_spellings() -> CompileError {
    CompileError::new("this template mixes Go's spelling with MiniJinja's")
        .help("write all of it like `{{ JSON.id }}` and `{% if %}`, or all of it like `{{ .JSON.id }}` and `{{ if }}`")
}
