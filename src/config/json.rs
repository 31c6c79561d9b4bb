//! HCL values as JSON text, with their placeholders and constants kept apart.

use pipe_api::config::{Attribute, Part, Text, Value, literal_pieces};

use super::operators::{has_constant, joined, to_text};

/// With placeholders the result is a JSON template, which escapes its constants itself.
pub fn jsonencode(value: &Value) -> Text {
    match encode(value, false) {
        text if text.has_placeholders() => encode(value, true),
        text if has_constant(&text) => Text { stands_in: text.stands_in, ..Text::constant(text.expose()) },
        text => text,
    }
}

/// The template of a `set` value. What is not a string keeps its type.
pub fn value_template(value: &Value) -> Text {
    match value {
        Value::Text(text) => text.clone(),
        Value::List(_) | Value::Map(_) => encode(value, true),
        Value::Bool(_) | Value::Number(_) => joined("{{ ", [encode(value, true)], &Text::default(), " }}"),
        Value::Null | Value::Invalid => Text::source("{{ none }}"),
    }
}

fn encode(value: &Value, is_template: bool) -> Text {
    let comma = Text::source(",");
    match value {
        Value::Text(text) => {
            let parts = text.parts.iter().map(|part| match part {
                Part::Source(text) => Part::Source(escaped_around_placeholders(text)),
                Part::Constant(text) => Part::Constant(if is_template { text.clone() } else { escaped(text) }),
            });
            joined("\"", [Text { parts: parts.collect(), ..*text }], &comma, "\"")
        }
        Value::List(nodes) => joined("[", nodes.iter().map(|node| encode(&node.value, is_template)), &comma, "]"),
        Value::Map(entries) => {
            let entry = |Attribute { name, node }: &Attribute| {
                joined(&format!("\"{}\":", escaped(&name.value)), [encode(&node.value, is_template)], &comma, "")
            };
            joined("{", entries.iter().map(entry), &comma, "}")
        }
        scalar => to_text(scalar).unwrap_or_else(|_| Text::source("null")),
    }
}

fn escaped(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn escaped_around_placeholders(text: &str) -> String {
    let escape_piece =
        |(piece, literal): (&str, &str)| piece[..piece.len() - literal.len()].to_owned() + &escaped(literal);
    text.split("{{").zip(literal_pieces(text)).map(escape_piece).collect::<Vec<_>>().join("{{")
}
