//! Escaping, unescaping and compacting JSON text.

use std::borrow::Cow;

use pipe_api::json_text::{closing_quote, compact, skip_plain};

/// Writes `text` as it stands between a JSON string's quotes.
pub fn escape(text: &str, out: &mut Vec<u8>) {
    let mut rest = text.as_bytes();
    loop {
        let (plain, special) = rest.split_at(skip_plain(rest, 0));
        out.extend_from_slice(plain);
        let Some((&byte, after)) = special.split_first() else { return };
        match byte {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            _ => out.extend_from_slice(format!("\\u{byte:04x}").as_bytes()),
        }
        rest = after;
    }
}

pub fn quote(text: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    escape(text, out);
    out.push(b'"');
}

/// The UTF-8 that a valid string's content stands for. Half a surrogate pair reads as U+FFFD.
#[inline]
pub fn unescape(content: &[u8]) -> Cow<'_, [u8]> {
    if content.contains(&b'\\') { Cow::Owned(resolve_escapes(content)) } else { Cow::Borrowed(content) }
}

fn resolve_escapes(mut rest: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(rest.len());
    while let Some(backslash) = memchr::memchr(b'\\', rest) {
        out.extend_from_slice(&rest[..backslash]);
        rest = &rest[backslash..];
        if let [_, escaped, after @ ..] = rest
            && *escaped != b'u'
        {
            out.push(match escaped {
                b'b' => 0x08,
                b'f' => 0x0c,
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                other => *other,
            });
            rest = after;
            continue;
        }
        for character in char::decode_utf16(std::iter::from_fn(|| take_code_unit(&mut rest))) {
            let character = character.unwrap_or(char::REPLACEMENT_CHARACTER);
            out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }
    out.extend_from_slice(rest);
    out
}

fn take_code_unit(rest: &mut &[u8]) -> Option<u16> {
    let (digits, after) = rest.strip_prefix(b"\\u")?.split_first_chunk::<4>()?;
    *rest = after;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

/// Copies valid JSON, leaving out the white space between its tokens if it is `spaced`.
#[inline]
pub fn copy(json: &[u8], spaced: bool, out: &mut Vec<u8>) {
    if spaced { compact(json, out) } else { out.extend_from_slice(json) }
}

/// Views a slice of validated JSON, which is UTF-8 already, as text.
pub fn as_text(bytes: Cow<'_, [u8]>) -> Cow<'_, str> {
    match bytes {
        Cow::Borrowed(bytes) => Cow::Borrowed(str::from_utf8(bytes).unwrap_or_default()),
        Cow::Owned(bytes) => Cow::Owned(String::from_utf8(bytes).unwrap_or_default()),
    }
}

/// Ends an object or list whose members were each written with a comma after them.
pub fn close(bracket: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

pub fn escaped(text: &str) -> String {
    let mut content = Vec::new();
    escape(text, &mut content);
    as_text(content.into()).into_owned()
}

/// Spreads compact JSON over lines.
pub fn indented(json: &[u8], width: usize) -> Vec<u8> {
    let (mut out, mut depth, mut at) = (Vec::new(), 0, 0);
    while let Some(&byte) = json.get(at) {
        let is_empty = matches!(&json[at..], [b'{', b'}', ..] | [b'[', b']', ..]);
        let end = if byte == b'"' { closing_quote(json, at) } else { at + usize::from(is_empty) };
        let token = &json[at..=end];
        depth = depth + usize::from(matches!(token, b"{" | b"[")) - usize::from(matches!(token, b"}" | b"]"));
        let line_break = || std::iter::once(b'\n').chain(std::iter::repeat_n(b' ', depth * width));
        match token {
            b"{" | b"[" | b"," => out.extend(std::iter::once(byte).chain(line_break())),
            b"}" | b"]" => out.extend(line_break().chain([byte])),
            b":" => out.extend_from_slice(b": "),
            _ => out.extend_from_slice(token),
        }
        at = end + 1;
    }
    out
}
