//! pipe's own filters. Each prints its operands as a placeholder would.

use std::sync::Arc;

use aws_lc_rs::{digest, hmac};
use base64::engine::general_purpose::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine, alphabet};
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, State, Value};

use super::{Outcome, failure};
use crate::json::{Holder, Kind, Owned, text};
use crate::value::{self, Datum, Form, Lazy, Marked, check_size, is_missing};
use crate::{Pointer, output};

pub fn register(environment: &mut Environment<'static>) {
    environment.add_filter("base64encode", |value: &Value| -> Outcome<String> {
        Ok(STANDARD.encode(Datum::of(value).bytes()?))
    });
    environment.add_filter("base64decode", base64decode);
    environment.add_filter("sha256", |value: &Value, encoding: Option<&str>| {
        encode(digest::digest(&digest::SHA256, &Datum::of(value).bytes()?).as_ref(), encoding)
    });
    environment.add_filter("hmac_sha256", |value: &Value, key: &Value, encoding: Option<&str>| {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &Datum::of(key).bytes()?);
        encode(hmac::sign(&key, &Datum::of(value).bytes()?).as_ref(), encoding)
    });
    environment.add_filter("urldecode", urldecode);
    environment.add_filter("string", |value: &Value| -> Outcome { Ok(Datum::of(value).text()?.into()) });
    environment.add_filter("join", join);
    environment.add_filter("default", default);
    environment.add_filter("d", default);
    environment.add_filter("__exact_urlencode", urlencode);
    environment.add_filter("__exact_tojson", tojson);
    environment.add_filter("__exact_fromjson", fromjson);
    environment.add_filter("__exact_pointer", pointer);
    environment.add_filter("__exact_first", |state: &mut State, list: &Value| end_of(state, list, "first", 0));
    environment.add_filter("__exact_last", |state: &mut State, list: &Value| end_of(state, list, "last", -1));
    environment.add_filter("__exact_items", |state: &mut State, object: &Value| match value::fields(object) {
        Some(fields) => Ok(fields.map(|(key, field)| Value::from(vec![key, field])).collect()),
        None => state.apply_filter("items", std::slice::from_ref(object)),
    });
    environment.add_function("uuid", || uuid::Uuid::new_v4().to_string());
}

fn encode(digest: &[u8], encoding: Option<&str>) -> Outcome<String> {
    match encoding {
        None | Some("hex") => Ok(hex::encode(digest)),
        Some("base64") => Ok(STANDARD.encode(digest)),
        Some(_) => Err(failure("a digest's encoding is `hex` or `base64`")),
    }
}

/// Reads either alphabet, with or without padding and line breaks.
fn base64decode(value: &Value) -> Outcome {
    const ANY_PADDING: GeneralPurposeConfig =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    const DECODER: GeneralPurpose = GeneralPurpose::new(&alphabet::STANDARD, ANY_PADDING);
    let datum = Datum::of(value);
    if datum.kind() != Kind::String {
        return Err(failure(format!("`base64decode` needs a string, not {}", datum.kind().name())));
    }
    let standard = |byte: &u8| match byte {
        b'-' => Some(b'+'),
        b'_' => Some(b'/'),
        _ => (!byte.is_ascii_whitespace()).then_some(*byte),
    };
    let encoded: Vec<u8> = datum.bytes()?.iter().filter_map(standard).collect();
    DECODER.decode(encoded).map(Value::from_bytes).map_err(|_| failure("the value is not base64"))
}

fn urlencode(value: &Value) -> Outcome {
    let (datum, mut encoded) = (Datum::of(value), Vec::new());
    match datum.kind() {
        Kind::Object => output::form_encode(datum, &mut encoded)?,
        _ => output::percent_encode(&datum.bytes()?, &mut encoded),
    }
    Ok(Value::from_object(Marked::UrlEncoded(text::as_text(encoded.into()).into())))
}

fn urldecode(value: &Value) -> Outcome {
    let encoded = Datum::of(value).text()?.replace('+', " ");
    Ok(value::text_or_bytes(&percent_encoding::percent_decode_str(&encoded).collect::<Vec<_>>()))
}

fn tojson(value: &Value, indent: Option<usize>, named: Kwargs) -> Outcome {
    let mut json = Datum::of(value).to_json()?;
    if let Some(indent) = indent.or(named.get("indent")?) {
        json = text::indented(&json, indent.min(8));
    }
    named.assert_all_used()?;
    Ok(Value::from_object(Marked::Json(text::as_text(json.into()).into())))
}

pub fn fromjson(value: &Value) -> Outcome {
    let holder: Arc<dyn Holder> = Arc::new(Owned::new(Datum::of(value).bytes()?.into_owned().into()));
    let root = holder.document().root().map_err(|fault| failure(format!("the value is not JSON: {fault}")))?;
    Ok(value::from_node(root, Form::Exact, || holder.clone()))
}

fn pointer(value: &Value, written: &str) -> Outcome {
    let mut found = value.clone();
    for (name, position) in Pointer::parse(written).map_err(failure)?.tokens() {
        found = match (found.kind(), position) {
            (ValueKind::Map, _) => value::item(&found, &name.into(), Form::Exact)?,
            (ValueKind::Seq | ValueKind::Iterable, Some(position)) => {
                value::item(&found, &position.into(), Form::Exact)?
            }
            _ => Value::UNDEFINED,
        };
    }
    Ok(if found.is_undefined() { value::missing(written) } else { found })
}

fn end_of(state: &mut State, list: &Value, builtin: &str, position: i64) -> Outcome {
    match list.downcast_object_ref::<Lazy>() {
        Some(lazy) if lazy.node().kind() == Kind::List => value::item(list, &position.into(), Form::Exact),
        _ => state.apply_filter(builtin, std::slice::from_ref(list)),
    }
}

fn join(list: &Value, separator: Option<&Value>) -> Outcome<String> {
    let separator = separator.map(|separator| Datum::of(separator).text()).transpose()?.unwrap_or_default();
    let mut joined = String::new();
    for (position, element) in value::elements(list).try_iter()?.checked().enumerate() {
        joined.extend([if position > 0 { &*separator } else { "" }, &Datum::of(&element?).text()?]);
        check_size(joined.len().max(position))?;
    }
    Ok(joined)
}

/// Unlike MiniJinja's, it covers null too.
fn default(value: &Value, arguments: &[Value]) -> Value {
    let covers_false = arguments.get(1).is_some_and(Value::is_true);
    if is_missing(value) || value.is_none() || (covers_false && !value.is_true()) {
        arguments.first().cloned().unwrap_or_else(|| "".into())
    } else {
        value.clone()
    }
}
