use super::{Part, Span, Text};

/// Where a template's result goes, which decides how values are escaped or refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// A message body. Without a content type, the literal text says whether it is JSON.
    Body { content_type: Option<String> },
    /// A key, or a `set` value: text, or the value itself when it is one placeholder.
    Value,
    /// Values are percent-encoded, and set the host only to one of `allow_hosts`.
    Url { allow_hosts: Vec<String> },
    /// No line breaks.
    Header,
    /// A file path: each value is one segment.
    Path,
    /// A NATS subject: each value is one token.
    Subject,
    /// A topic or queue name: each value is one segment.
    Topic,
}

/// An output's field that may hold placeholders. [`crate::Request::field`] gives its text.
#[derive(Clone, Debug)]
pub enum Templated {
    Constant(String),
    Rendered { index: usize, text: Text },
}

impl Templated {
    pub fn constant(&self) -> Option<&str> {
        match self {
            Self::Constant(text) => Some(text),
            Self::Rendered { .. } => None,
        }
    }

    /// The text with `stand_in` for each `{{ }}`; `None` when statements make its shape vary.
    pub fn skeleton(&self, stand_in: &str) -> Option<String> {
        let parts = match self {
            Self::Constant(text) => return Some(text.clone()),
            Self::Rendered { text, .. } => &text.parts,
        };
        let mut skeleton = String::new();
        for part in parts {
            let mut rest = part.as_str();
            if let Part::Source(_) = part {
                while let Some((literal, placeholder)) = rest.split_once("{{") {
                    let (inside, after) = placeholder.split_once("}}")?;
                    if literal.contains("{%") || inside.trim_matches([' ', '-']) == "end" {
                        return None;
                    }
                    skeleton.extend([literal, stand_in]);
                    rest = after;
                }
                if rest.contains("{%") {
                    return None;
                }
            }
            skeleton.push_str(rest);
        }
        Some(skeleton)
    }
}

/// A field that the engine must compile, and render for each request.
#[derive(Clone, Debug)]
pub struct TemplateField {
    pub name: &'static str,
    pub text: Text,
    pub place: Place,
    pub span: Span,
}

/// The text between a template's `{{ }}` placeholders.
pub fn literal_pieces(template: &str) -> impl Iterator<Item = &str> {
    let mut pieces = template.split("{{");
    let first = pieces.next();
    first.into_iter().chain(pieces.map(|piece| piece.split_once("}}").map_or(piece, |(_, literal)| literal)))
}
