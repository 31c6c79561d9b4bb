use std::fmt;
use std::hash::{Hash, Hasher};

/// A range of bytes in one configuration file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub file: usize,
    pub start: usize,
    pub end: usize,
}

/// Places never count in a hash, so a block that only moved is unchanged on a reload.
impl Hash for Span {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

#[derive(Clone, Debug, Default, Hash)]
pub struct Spanned<T> {
    pub value: T,
    pub span: Span,
}

/// A block whose expressions have been evaluated.
#[derive(Clone, Debug, Default, Hash)]
pub struct Block {
    pub kind: Spanned<String>,
    pub labels: Vec<Spanned<String>>,
    pub attributes: Vec<Attribute>,
    pub blocks: Vec<Block>,
}

impl Block {
    /// The kind and the labels.
    pub fn header(&self) -> Span {
        Span { end: self.labels.last().unwrap_or(&self.kind).span.end, ..self.kind.span }
    }
}

/// A field of a block, or an entry of a map.
#[derive(Clone, Debug, Hash)]
pub struct Attribute {
    pub name: Spanned<String>,
    pub node: Node,
}

pub type Node = Spanned<Value>;

#[derive(Clone, Debug, Hash)]
pub enum Value {
    Null,
    Bool(bool),
    Number(serde_json::Number),
    Text(Text),
    List(Vec<Node>),
    Map(Vec<Attribute>),
    /// Evaluation failed, which has been reported.
    Invalid,
}

impl Value {
    /// Whether the true value is not known, so that no complaint about it would be fair.
    pub fn is_unknown(&self) -> bool {
        match self {
            Self::Invalid => true,
            Self::Text(text) => text.stands_in,
            Self::List(nodes) => nodes.iter().any(|node| node.value.is_unknown()),
            Self::Map(entries) => entries.iter().any(|entry| entry.node.value.is_unknown()),
            Self::Null | Self::Bool(_) | Self::Number(_) => false,
        }
    }
}

/// A string that remembers which parts were written in the configuration.
#[derive(Clone, Debug, Default, Hash)]
pub struct Text {
    pub parts: Vec<Part>,
    /// Part of it stands in for an unset variable or a missing file.
    pub stands_in: bool,
}

#[derive(Clone, Hash, PartialEq, Eq)]
pub enum Part {
    /// Written in the configuration; template source in a templated field.
    Source(String),
    /// Given by `env` or `file`: never template source, and never quoted in an error.
    Constant(String),
}

impl Part {
    pub fn as_str(&self) -> &str {
        let (Self::Source(text) | Self::Constant(text)) = self;
        text
    }
}

impl fmt::Debug for Part {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(text) => text.fmt(formatter),
            Self::Constant(_) => formatter.write_str("***"),
        }
    }
}

impl Text {
    pub fn source(text: impl Into<String>) -> Self {
        Self { parts: vec![Part::Source(text.into())], stands_in: false }
    }

    pub fn constant(text: impl Into<String>) -> Self {
        Self { parts: vec![Part::Constant(text.into())], stands_in: false }
    }

    pub fn append(&mut self, other: Self) {
        self.stands_in |= other.stands_in;
        for part in other.parts {
            match (self.parts.last_mut(), part) {
                (Some(Part::Source(last)), Part::Source(next)) => last.push_str(&next),
                (_, part) => self.parts.push(part),
            }
        }
    }

    /// The whole string, constants included.
    pub fn expose(&self) -> String {
        self.parts.iter().map(Part::as_str).collect()
    }

    pub fn has_placeholders(&self) -> bool {
        self.parts
            .iter()
            .any(|part| matches!(part, Part::Source(text) if ["{{", "{%"].iter().any(|open| text.contains(open))))
    }
}
