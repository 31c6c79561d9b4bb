//! How a message becomes one line, for every output that writes lines.

use serde::de::IgnoredAny;

use crate::json_text::{compact, without_byte_order_mark};

/// Appends `body` as one line: JSON is compacted, a byte-order mark and trailing line breaks are
/// dropped, and other text with a line break inside becomes a JSON string. `is_json` says that it
/// is known to be valid JSON.
pub fn write_line(out: &mut Vec<u8>, body: &[u8], is_json: bool) {
    let body = without_byte_order_mark(body);
    let length = body.iter().rposition(|byte| !matches!(byte, b'\n' | b'\r')).map_or(0, |last| last + 1);
    let body = &body[..length];
    let start = out.len();
    if may_have_gap(body) {
        compact(body, out);
    } else {
        out.extend_from_slice(body);
    }
    // Most bodies come through unchanged, and then it does not matter whether they are JSON.
    let is_fit = || out.len() - start == body.len() && is_one_line(body);
    if !is_json && !is_fit() && serde_json::from_slice::<IgnoredAny>(body).is_err() {
        out.truncate(start);
        write_text(out, body);
    }
    out.push(b'\n');
}

fn is_one_line(text: &[u8]) -> bool {
    memchr::memchr2(b'\n', b'\r', text).is_none()
}

fn write_text(out: &mut Vec<u8>, text: &[u8]) {
    if is_one_line(text) {
        out.extend_from_slice(text);
    } else {
        out.extend_from_slice(serde_json::Value::from(String::from_utf8_lossy(text)).to_string().as_bytes());
    }
}

/// White space between tokens touches an end of the text, or punctuation. Inside a string it mostly
/// stands between words. There is no branch in the loop, so that it compiles to vector instructions.
fn may_have_gap(json: &[u8]) -> bool {
    let (Some(&first), Some(&last)) = (json.first(), json.last()) else {
        return false;
    };
    let is_space = |byte: u8| byte <= b' ';
    let is_punctuation = |byte: u8| (byte == b',') | (byte == b':') | (byte | 0x20 == b'{') | (byte | 0x20 == b'}');
    let touches = |(&left, &right)| (is_space(left) & is_punctuation(right)) | (is_punctuation(left) & is_space(right));
    is_space(first) | is_space(last) | json.iter().zip(&json[1..]).fold(false, |found, pair| found | touches(pair))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(body: &str, is_json: bool) -> String {
        let mut out = Vec::new();
        write_line(&mut out, body.as_bytes(), is_json);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn text_stays_on_one_line() {
        assert_eq!(written("", false), "\n");
        assert_eq!(written("\u{feff}{\r\n  \"a\": 1\r\n}\r\n", false), "{\"a\":1}\n");
        assert_eq!(written(" a, b: [c] \r\n\n", false), " a, b: [c] \n");
        assert_eq!(written("{\"a\": \"open\\", false), "{\"a\": \"open\\\n");
        assert_eq!(written("one\n\"two\"\n", false), "\"one\\n\\\"two\\\"\"\n");
        assert_eq!(written("\"one\rtwo\"", false), "\"\\\"one\\rtwo\\\"\"\n");
    }

    #[test]
    fn json_loses_only_the_space_between_its_tokens() {
        let tokens = r#"{~"a, b"~:~[~1.50~,~1e400~,~"\\"~,~"\" : "~,~null~,~{~}~]~,~" "~:~true~}"#.split('~');
        let expected = tokens.clone().collect::<String>() + "\n";
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut space = || *[" ", "\t", "\r\n  "].get(random.usize(..40)).unwrap_or(&"");
            let json = space().to_owned() + &tokens.clone().flat_map(|token| [token, space()]).collect::<String>();
            assert_eq!(written(&json, seed % 2 == 0), expected, "{json:?}");
        }
    }
}
