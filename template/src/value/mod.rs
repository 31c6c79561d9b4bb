//! Messages as MiniJinja values, and how those are printed and compared.

mod compare;
mod datum;
mod headers;
mod lazy;

use std::fmt;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Object, ObjectRepr};

pub use self::compare::Comparison;
pub use self::datum::{Datum, check_size};
pub use self::headers::headers;
pub use self::lazy::{Lazy, elements, fields, from_node, item, member};
use crate::json::Holder;

/// A value on its way to the output can know more than MiniJinja's own types do: a number its
/// digits, a string that it is already encoded. Operators and built-in filters need it without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Plain,
    Exact,
}

impl Form {
    pub fn apply(self, value: Value) -> Value {
        if self == Self::Exact || value.as_object().is_none() {
            return value;
        }
        let marked = value.downcast_object_ref().map(Marked::plain);
        marked.or_else(|| value.downcast_object_ref().and_then(Lazy::number)).unwrap_or(value)
    }
}

/// Text in the exact form, with what is known about it.
pub enum Marked {
    /// A body, which a JSON template embeds if it is JSON.
    Raw(Arc<dyn Holder>),
    /// The result of `tojson`.
    Json(String),
    /// The result of `urlencode`.
    UrlEncoded(String),
}

impl Marked {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Raw(holder) => holder.document().bytes,
            Self::Json(text) | Self::UrlEncoded(text) => text.as_bytes(),
        }
    }

    fn plain(&self) -> Value {
        match self {
            Self::Raw(_) => Value::from_bytes(self.bytes().to_vec()),
            Self::Json(text) | Self::UrlEncoded(text) => text.into(),
        }
    }
}

impl fmt::Debug for Marked {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&String::from_utf8_lossy(self.bytes()))
    }
}

impl Object for Marked {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn is_true(self: &Arc<Self>) -> bool {
        !self.bytes().is_empty()
    }
}

/// An undefined value that knows its field's name. It passes through filters and operators, so
/// that `default` can still cover it, and fails the message once it is printed.
#[derive(Debug)]
struct Missing(Box<str>);

impl Object for Missing {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn is_true(self: &Arc<Self>) -> bool {
        false
    }

    fn render(self: &Arc<Self>, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}

pub fn missing(field: &str) -> Value {
    Value::from_object(Missing(field.into()))
}

pub fn is_missing(value: &Value) -> bool {
    value.is_undefined() || value.downcast_object_ref::<Missing>().is_some()
}

/// Keys and header values are nearly always text, but need not be.
pub fn text_or_bytes(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| Value::from_bytes(bytes.to_vec()), Value::from)
}

/// Reads a JSON number: exactly if it is an integer of up to 128 bits.
pub fn number(digits: &str) -> Option<Value> {
    if !digits.bytes().any(|byte| matches!(byte, b'.' | b'e' | b'E')) {
        let small = digits.parse::<i64>().map(Value::from);
        if let Ok(integer) = small.or_else(|_| digits.parse::<i128>().map(Value::from)) {
            return Some(integer);
        }
    }
    digits.parse::<f64>().ok().map(Value::from)
}

pub fn from_serde(json: serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match json {
        Json::Null => ().into(),
        Json::Bool(flag) => flag.into(),
        Json::Number(digits) => digits.as_i64().map(Value::from).or_else(|| number(&digits.to_string())).into(),
        Json::String(text) => text.into(),
        Json::Array(elements) => elements.into_iter().map(from_serde).collect(),
        Json::Object(fields) => Value::from_pairs(fields.into_iter().map(|(key, value)| (key, from_serde(value)))),
    }
}
