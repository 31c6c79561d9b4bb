//! Printing a value, as text or as JSON.

use std::borrow::Cow;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::{Lazy, Marked, Missing};
use crate::RenderError;
use crate::json::{Document, Kind, MAX_DEPTH, Node, text};

const MAX_OUTPUT: usize = 128 << 20;

/// Stops a template whose output runs away.
pub fn check_size(size: usize) -> Result<(), RenderError> {
    if size > MAX_OUTPUT {
        return Err(RenderError::new(format!("the result is longer than {} MiB", MAX_OUTPUT >> 20)));
    }
    Ok(())
}

/// A value to be printed, whether it came by a bare path or out of MiniJinja.
#[derive(Clone, Copy)]
pub enum Datum<'a> {
    Json(Node<'a>),
    Raw(Document<'a>),
    Encoded(&'a str),
    UrlEncoded(&'a str),
    Value(&'a Value),
}

impl<'a> Datum<'a> {
    pub fn of(value: &'a Value) -> Self {
        if let Some(lazy) = value.downcast_object_ref::<Lazy>() {
            return Self::Json(lazy.node());
        }
        match value.downcast_object_ref() {
            Some(Marked::Raw(holder)) => Self::Raw(holder.document()),
            Some(Marked::Json(json)) => Self::Encoded(json),
            Some(Marked::UrlEncoded(text)) => Self::UrlEncoded(text),
            None => Self::Value(value),
        }
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Json(node) => node.kind(),
            Self::Value(value) => match value.kind() {
                ValueKind::None => Kind::Null,
                ValueKind::Bool => Kind::Bool,
                ValueKind::Number => Kind::Number,
                ValueKind::Seq | ValueKind::Iterable => Kind::List,
                ValueKind::Map => Kind::Object,
                _ => Kind::String,
            },
            _ => Kind::String,
        }
    }

    pub fn is_bytes(self) -> bool {
        matches!(self, Self::Raw(_)) || matches!(self, Self::Value(value) if value.kind() == ValueKind::Bytes)
    }

    /// Strings and bytes as they are, and anything else as JSON spells it.
    pub fn bytes(self) -> Result<Cow<'a, [u8]>, RenderError> {
        Ok(match self {
            Self::Json(node) => node.text(),
            Self::Raw(document) => Cow::Borrowed(document.bytes),
            Self::Encoded(text) | Self::UrlEncoded(text) => text.as_bytes().into(),
            Self::Value(value) => match value.as_bytes() {
                Some(bytes) => bytes.into(),
                None => self.to_json()?.into(),
            },
        })
    }

    pub fn text(self) -> Result<Cow<'a, str>, RenderError> {
        let text = match self.bytes()? {
            Cow::Borrowed(bytes) => str::from_utf8(bytes).ok().map(Cow::Borrowed),
            Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
        };
        text.ok_or_else(|| RenderError::new("the value is not UTF-8 text (`base64encode` can carry it)"))
    }

    /// Writes it for between the quotes of a JSON string.
    #[inline]
    pub fn write_string_content(self, out: &mut Vec<u8>) -> Result<(), RenderError> {
        match self {
            Self::Json(node) if node.kind() == Kind::String => out.extend_from_slice(node.inside()),
            Self::Json(node) if !node.is_container() => out.extend_from_slice(node.json()),
            _ => text::escape(&self.text()?, out),
        }
        Ok(())
    }

    /// Writes it where a JSON template expects a value: text that is JSON already is embedded.
    #[inline]
    pub fn embed(self, out: &mut Vec<u8>) -> Result<(), RenderError> {
        match self {
            Self::Encoded(json) => out.extend_from_slice(json.as_bytes()),
            Self::Raw(document) => document.root().map_or(self, Self::Json).write_json(out, 0)?,
            _ => self.write_json(out, 0)?,
        }
        Ok(())
    }

    pub fn to_json(self) -> Result<Vec<u8>, RenderError> {
        let mut json = Vec::new();
        self.write_json(&mut json, 0).map(|()| json)
    }

    fn write_json(self, out: &mut Vec<u8>, depth: usize) -> Result<(), RenderError> {
        match self {
            Self::Json(node) => node.write(out),
            Self::Value(value) if value.as_bytes().is_none() => write_value(value, out, depth)?,
            _ => text::quote(&self.text()?, out),
        }
        Ok(())
    }
}

fn write_value(value: &Value, out: &mut Vec<u8>, depth: usize) -> Result<(), RenderError> {
    check_size(out.len())?;
    if depth > MAX_DEPTH {
        return Err(RenderError::new(format!("the value is nested deeper than {MAX_DEPTH} levels")));
    }
    match value.kind() {
        ValueKind::None => out.extend_from_slice(b"null"),
        ValueKind::Bool => out.extend_from_slice(if value.is_true() { b"true" } else { b"false" }),
        ValueKind::Number if value.is_integer() => out.extend_from_slice(value.to_string().as_bytes()),
        ValueKind::Number => {
            let number = f64::try_from(value.clone()).ok().and_then(serde_json::Number::from_f64);
            let number = number.ok_or_else(|| RenderError::new("the value is not a finite number"))?;
            out.extend_from_slice(number.to_string().as_bytes());
        }
        ValueKind::Seq | ValueKind::Iterable => {
            out.push(b'[');
            for element in value.try_iter()? {
                Datum::of(&element).write_json(out, depth + 1)?;
                out.push(b',');
            }
            text::close(b']', out);
        }
        ValueKind::Map => {
            out.push(b'{');
            for (key, field) in super::fields(value).into_iter().flatten() {
                text::quote(&Datum::of(&key).text()?, out);
                out.push(b':');
                Datum::of(&field).write_json(out, depth + 1)?;
                out.push(b',');
            }
            text::close(b'}', out);
        }
        _ => return Err(unprintable(value)),
    }
    Ok(())
}

#[cold]
fn unprintable(value: &Value) -> RenderError {
    if let Some(Missing(field)) = value.downcast_object_ref() {
        return RenderError::new(format!("the field `{field}` is missing"));
    }
    match Value::from(vec![value.clone()])
        .try_iter()
        .and_then(|values| values.checked().try_for_each(|value| value.map(drop)))
    {
        Err(error) => error.into(),
        Ok(()) if value.is_undefined() => RenderError::new("a value is missing"),
        Ok(()) => RenderError::new("the value cannot be printed"),
    }
}
