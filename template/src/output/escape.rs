use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

use super::Format;
use crate::RenderError;
use crate::json::{Holder, Kind, Owned};
use crate::value::Datum;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const RESERVED_IN_HOST: &AsciiSet = &RESERVED.remove(b':').remove(b'[').remove(b']');

/// How one placeholder's value is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escape {
    Text,
    /// The placeholder is the whole template.
    Lone(Format),
    JsonValue,
    JsonString,
    Html,
    Xml,
    Form,
    /// In a URL, before its path. The host is checked afterwards.
    UrlHost,
    Url,
    Header,
    Path,
    Subject,
    Topic,
}

impl Escape {
    #[inline]
    pub(super) fn write(self, datum: Datum<'_>, out: &mut Vec<u8>) -> Result<(), RenderError> {
        match self {
            Self::JsonValue => datum.embed(out),
            Self::JsonString => datum.write_string_content(out),
            _ => self.write_text(datum, out),
        }
    }

    fn write_text(self, datum: Datum<'_>, out: &mut Vec<u8>) -> Result<(), RenderError> {
        let bytes = datum.bytes()?;
        match self {
            Self::Path => check_segment(&datum.text()?, "path", "/\\*")?,
            Self::Subject => check_segment(&datum.text()?, "subject", ". *>")?,
            Self::Topic => check_segment(&datum.text()?, "topic or queue name", "/\\: *>")?,
            Self::Header if bytes.iter().any(|byte| b"\r\n\0".contains(byte)) => {
                return Err(RenderError::new("a value here cannot hold a line break or a NUL"));
            }
            _ => {}
        }
        let is_encoded = matches!(datum, Datum::UrlEncoded(_));
        let is_markup = matches!(datum, Datum::Value(value) if value.is_safe());
        match self {
            Self::Url if !is_encoded => percent_encode(&bytes, out),
            Self::UrlHost if !is_encoded => extend(percent_encoding::percent_encode(&bytes, RESERVED_IN_HOST), out),
            Self::Form if !is_encoded => extend(form_urlencoded::byte_serialize(&bytes), out),
            Self::Html | Self::Xml if !is_markup => self.write_markup(&datum.text()?, out)?,
            _ => out.extend_from_slice(&bytes),
        }
        Ok(())
    }

    fn write_markup(self, text: &str, out: &mut Vec<u8>) -> Result<(), RenderError> {
        for byte in text.bytes() {
            match byte {
                b'&' => out.extend_from_slice(b"&amp;"),
                b'<' => out.extend_from_slice(b"&lt;"),
                b'>' => out.extend_from_slice(b"&gt;"),
                b'"' => out.extend_from_slice(b"&quot;"),
                b'\'' => out.extend_from_slice(b"&#39;"),
                // A parser would read it as a line feed.
                b'\r' => out.extend_from_slice(b"&#13;"),
                ..b' ' if self == Self::Xml && !matches!(byte, b'\t' | b'\n') => {
                    return Err(RenderError::new("XML cannot hold the control character in this value"));
                }
                _ => out.push(byte),
            }
        }
        Ok(())
    }
}

fn extend<'a>(pieces: impl Iterator<Item = &'a str>, out: &mut Vec<u8>) {
    pieces.for_each(|piece| out.extend_from_slice(piece.as_bytes()));
}

pub fn percent_encode(bytes: &[u8], out: &mut Vec<u8>) {
    extend(percent_encoding::percent_encode(bytes, RESERVED), out);
}

/// Writes an object as `a=1&b=2`. A list repeats its name, and a null is left out.
pub fn form_encode(object: Datum<'_>, out: &mut Vec<u8>) -> Result<(), RenderError> {
    let object = Owned::new(object.to_json()?.into());
    let document = object.document();
    let Some(root) = document.body()? else { return Ok(()) };
    let mut pairs: Vec<(&[u8], Cow<'_, [u8]>)> = Vec::new();
    let level = root.level();
    for (name, span) in level.fields(document) {
        let field = document.node(*span);
        match field.kind() {
            Kind::Null => {}
            Kind::List => field.visit(|element| pairs.push((name, document.node(element.value).text()))),
            _ => pairs.push((name, field.text())),
        }
    }
    for (position, (name, value)) in pairs.iter().enumerate() {
        out.extend((position > 0).then_some(b'&'));
        percent_encode(name, out);
        out.push(b'=');
        percent_encode(value, out);
    }
    Ok(())
}

fn check_segment(text: &str, place: &str, forbidden: &str) -> Result<(), RenderError> {
    let is_forbidden = |character: char| {
        character.is_control() || forbidden.contains(if character.is_whitespace() { ' ' } else { character })
    };
    let fault = match text {
        "" => "is empty".into(),
        "." | ".." | ">" => format!("is `{text}`"),
        _ if text.starts_with('$') => "starts with `$`".into(),
        _ => match text.chars().find(|character| is_forbidden(*character)) {
            Some(character) => format!("holds {character:?}"),
            None => return Ok(()),
        },
    };
    Err(RenderError::new(format!("a value in a {place} must be one plain segment, but this one {fault}")))
}
