//! Quick passes over JSON text, which templates and line outputs share.

pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[inline]
pub fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text)
}

#[inline]
pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
}

/// The offset of the next quote, backslash or control character, or else the end.
#[inline(always)]
pub fn skip_plain(text: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::MAX / 255;
    while let Some(chunk) = text.get(at..).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(*chunk);
        // Flipping bit 1 turns the quote into 0x20, right above the control characters.
        let quote_or_control = (word ^ (ONES * 0x02)).wrapping_sub(ONES * 0x21);
        let backslash = (word ^ (ONES * u64::from(b'\\'))).wrapping_sub(ONES);
        let found = (quote_or_control | backslash) & !word & (ONES * 0x80);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while text.get(at).is_some_and(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)) {
        at += 1;
    }
    at
}

#[inline]
pub fn closing_quote(json: &[u8], opening: usize) -> usize {
    let mut at = skip_plain(json, opening + 1);
    while json.get(at) == Some(&b'\\') {
        at = skip_plain(json, at + 2);
    }
    at
}

/// Copies JSON less the white space between its tokens.
pub fn compact(json: &[u8], out: &mut Vec<u8>) {
    out.reserve(json.len());
    let (mut copied, mut at) = (0, 0);
    while let Some(&byte) = json.get(at) {
        if byte == b'"' {
            at = closing_quote(json, at);
        } else if is_space(byte) {
            if copied < at {
                out.extend_from_slice(&json[copied..at]);
            }
            copied = at + 1;
        }
        at += 1;
    }
    out.extend_from_slice(&json[copied..]);
}
