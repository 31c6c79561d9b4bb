//! Keeping data as data: which escape each placeholder gets, and what that escape does.

mod context;
mod escape;
mod layout;
mod outline;
mod url;

use bytes::Bytes;
use smallvec::SmallVec;

pub use self::escape::{Escape, form_encode, percent_encode};
pub use self::layout::{Format, Layout};
use crate::RenderError;
use crate::json::{self, Kind};
use crate::value::Datum;

/// What the caller makes of the result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    Bytes,
    /// One JSON value, for `set`.
    Json,
}

/// Gathers a template's output.
#[derive(Default)]
pub struct Sink {
    out: Vec<u8>,
    purpose: Purpose,
    /// The body itself, when that is the whole output.
    body: Option<Bytes>,
    /// The type of the lone placeholder's value; `tojson` counts as an object.
    pub lone: Option<Kind>,
    /// Where values went in a URL.
    url_values: SmallVec<[usize; 4]>,
}

impl Sink {
    pub fn new(purpose: Purpose, capacity: usize) -> Self {
        Self { out: Vec::with_capacity(capacity), purpose, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.out.len()
    }

    #[inline]
    pub fn literal(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    #[inline]
    pub fn value(&mut self, datum: Datum<'_>, escape: Escape) -> Result<(), RenderError> {
        match escape {
            Escape::Lone(format) => return self.lone(datum, format),
            Escape::Url => self.url_values.push(self.out.len()),
            _ => {}
        }
        escape.write(datum, &mut self.out)
    }

    fn lone(&mut self, datum: Datum<'_>, format: Format) -> Result<(), RenderError> {
        let kind = if matches!(datum, Datum::Encoded(_)) { Kind::Object } else { datum.kind() };
        let escape = match format {
            _ if self.purpose == Purpose::Json => Escape::JsonValue,
            Format::Json if !(datum.is_bytes() && json::validate_bare(&datum.bytes()?).is_ok()) => Escape::JsonValue,
            Format::Html if !datum.is_bytes() => return Escape::Html.write(datum, &mut self.out),
            Format::Xml if !datum.is_bytes() => return Escape::Xml.write(datum, &mut self.out),
            Format::Form if datum.kind() == Kind::Object => return form_encode(datum, &mut self.out),
            _ => Escape::Text,
        };
        self.lone = Some(kind);
        if let (Escape::Text, Datum::Raw(document)) = (escape, datum) {
            self.body = Some(document.bytes.clone());
            return Ok(());
        }
        escape.write(datum, &mut self.out)
    }

    pub fn into_bytes(self) -> Bytes {
        self.body.unwrap_or_else(|| self.out.into())
    }

    pub fn into_vec(self) -> Vec<u8> {
        self.body.map_or(self.out, Vec::from)
    }
}
