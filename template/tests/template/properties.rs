//! What must hold for any input. The seeded tests and the fuzz targets both call these.

use std::sync::LazyLock;

use pipe_api::config::{Place, Text};
use pipe_api::{Bytes, Message};
use pipe_template::{Compiler, Edit, Pointer, Scope, Site, Template, edit};
use serde_json::value::RawValue;
use serde_json::{Value, json};

const BODY: Place = Place::Body { content_type: None };

fn compile(source: &str, place: &Place) -> Option<Template> {
    let compiled = Compiler::default().template(&Text::source(source), place, &Site::default());
    compiled.inspect_err(|error| assert!((1..=source.split('\n').count()).contains(&error.line), "{error:?}")).ok()
}

fn scope(body: &[u8], key: &str) -> Scope {
    let message = Message::new(Bytes::copy_from_slice(body), String::new());
    Scope::new(Message { key: Some(key.to_owned().into()), ..message }, "input".into())
}

fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_else(|error| panic!("{error}: {}", String::from_utf8_lossy(json)))
}

/// Checks the grammar alone: any depth, any size of number, any `\u` escape.
fn is_well_formed(json: &[u8]) -> bool {
    str::from_utf8(json).is_ok_and(|json| serde_json::from_str::<&RawValue>(json).is_ok())
}

/// The pointer of each value in a document.
pub fn pointers(value: &Value) -> Vec<String> {
    let members: Vec<(String, &Value)> = match value {
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (key.replace('~', "~0").replace('/', "~1"), value)).collect()
        }
        Value::Array(elements) => elements.iter().enumerate().map(|(at, value)| (at.to_string(), value)).collect(),
        _ => Vec::new(),
    };
    let below = members
        .into_iter()
        .flat_map(|(token, value)| pointers(value).into_iter().map(move |rest| format!("/{token}{rest}")));
    std::iter::once(String::new()).chain(below).collect()
}

/// Lazy JSON accepts what serde_json does, and finds the same values in it.
pub fn lazy_json_agrees(body: &[u8]) {
    static COPY: LazyLock<Template> = LazyLock::new(|| {
        // `c` is rebuilt from MiniJinja's own values.
        let source = "{% set v = JSON | pointer(Key) %}
            {% set c = dict(v) if v is mapping else v | list if v is sequence else v %}{{ c }}";
        compile(source, &Place::Value).unwrap()
    });
    let (whole, json) = (scope(body, ""), body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body));
    if json.iter().filter(|byte| b"[{".contains(byte)).count() <= 128 {
        assert_eq!(whole.is_json(), is_well_formed(json), "{}", String::from_utf8_lossy(body));
    }
    let Ok(expected) = serde_json::from_slice::<Value>(json) else { return };
    for pointer in pointers(&expected).iter().take(60) {
        let expected = expected.pointer(pointer).unwrap();
        let copy = parse(&COPY.render_json(&scope(body, pointer)).unwrap());
        assert!(is_close(&copy, expected), "{pointer}: {copy} is not {expected}");
        match (whole.pointer_text(&Pointer::parse(pointer).unwrap()).unwrap(), expected) {
            (Some(text), Value::String(expected)) => assert_eq!(text, *expected),
            (Some(text), _) => assert_eq!(&parse(text.as_bytes()), expected),
            (None, _) => assert!(expected.is_null() || expected.is_array() || expected.is_object()),
        }
    }
    if let Value::Array(expected) = expected {
        let split = Compiler::default().expr(&Text::source("JSON"), &Site::default()).unwrap();
        assert_eq!(split.elements(&whole).unwrap().map(|element| parse(&element)).collect::<Vec<_>>(), expected);
    }
}

/// Equal but for the last bits of floats, which serde_json does not read exactly.
fn is_close(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| is_close(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.keys().eq(right.keys()) && left.values().zip(right.values()).all(|(left, right)| is_close(left, right))
        }
        _ => match (left.as_f64(), right.as_f64()) {
            (Some(one), Some(other)) if right.is_f64() => (one - other).abs() <= other.abs() * 1e-14 + 1e-300,
            _ => left == right,
        },
    }
}

/// Applies a script with an edit a line (`set POINTER JSON`, `merge POINTER JSON`, `remove POINTER`)
/// through `edit` and to a serde_json tree, and compares.
pub fn edits_agree(body: &str, script: &str) {
    let Ok(mut expected) = serde_json::from_str::<Value>(body) else { return };
    let step = |line| {
        let (verb, rest) = str::split_once(line, ' ')?;
        let (written, json) = rest.split_once(' ').unwrap_or((rest, "null"));
        Some((verb, written, Pointer::parse(written).ok()?, json, serde_json::from_str::<Value>(json).ok()?))
    };
    let steps: Vec<_> = script.lines().filter_map(step).collect();
    let (mut edits, mut is_possible) = (Vec::new(), true);
    for (verb, written, pointer, json, value) in &steps {
        edits.push(match *verb {
            "set" => Edit::Set(pointer, json.to_string().into()),
            "merge" => Edit::Merge(pointer, json.to_string().into()),
            _ => Edit::Remove(pointer),
        });
        let tokens: Vec<_> =
            written.split('/').skip(1).map(|token| token.replace("~1", "/").replace("~0", "~")).collect();
        is_possible &= apply(&mut expected, verb, &tokens, value).is_some();
    }
    let edited = edit(&scope(body.as_bytes(), ""), &edits);
    assert_eq!(edited.is_ok(), is_possible, "{body}\n{script}\n{edited:?}");
    // As text, so that the order of keys counts. Past serde_json's depth there is nothing to compare.
    if let Ok(edited) = edited
        && serde_json::from_str::<Value>(&expected.to_string()).is_ok()
    {
        assert_eq!(parse(&edited).to_string(), expected.to_string(), "{body}\n{script}");
    }
}

fn apply(target: &mut Value, verb: &str, tokens: &[String], value: &Value) -> Option<()> {
    let is_removal = !matches!(verb, "set" | "merge");
    let Some((token, rest)) = tokens.split_first() else {
        match (verb, target.is_object()) {
            ("merge", true) if value.is_null() => {}
            ("merge", true) => merge(target, value.is_object().then_some(value)?),
            _ => *target = if is_removal { Value::Null } else { value.clone() },
        }
        return Some(());
    };
    let position = token.parse::<usize>().ok().filter(|position| position.to_string() == *token);
    if is_removal {
        match (target, position) {
            (Value::Object(fields), _) if rest.is_empty() => drop(fields.shift_remove(token)),
            (Value::Array(elements), Some(at)) if rest.is_empty() && at < elements.len() => drop(elements.remove(at)),
            (Value::Object(fields), _) if fields.contains_key(token) => apply(&mut fields[token], verb, rest, value)?,
            (Value::Array(elements), Some(at)) if at < elements.len() => apply(&mut elements[at], verb, rest, value)?,
            _ => {}
        }
        return Some(());
    }
    if target.is_null() {
        *target = if token == "-" { json!([]) } else { json!({}) };
    }
    let member = match target {
        Value::Object(fields) => fields.entry(token).or_insert(Value::Null),
        Value::Array(elements) if token == "-" || position == Some(elements.len()) => elements.push_mut(Value::Null),
        Value::Array(elements) => elements.get_mut(position?)?,
        _ => return None,
    };
    apply(member, verb, rest, value)
}

fn merge(target: &mut Value, value: &Value) {
    match value.as_object().filter(|_| target.is_object()) {
        Some(fields) => fields.iter().for_each(|(key, field)| merge(&mut target[key], field)),
        None => *target = value.clone(),
    }
}

/// Whatever a string holds, a JSON template gives it back.
pub fn a_string_survives(text: &str) {
    static TEMPLATES: LazyLock<[Template; 3]> = LazyLock::new(|| {
        [
            r#"["{{ JSON.v }}", {{ JSON.v }}, "{{ Key }}", {"{{ JSON.v }}": "\"{{ Key }}\\"}]"#,
            r#"["{{ JSON.v ~ '' }}", {{ JSON.v | tojson }}, {{ Key | string }}, { {{ Key }}: "\"{{ JSON.v | safe }}\\"}]"#,
            r#"["{{ .JSON.v }}", {{ printf "%q" .Key }}, {{ tojson .JSON.v }}, {"{{ print .Key }}": "\"{{ .Key }}\\"}]"#,
        ]
        .map(|source| compile(source, &BODY).unwrap())
    });
    let scope = scope(json!({ "v": text }).to_string().as_bytes(), text);
    for template in TEMPLATES.iter() {
        let rendered = template.render(&scope).unwrap();
        assert!(rendered.is_json);
        assert_eq!(parse(&rendered.bytes), json!([text, text, text, { text: format!("\"{text}\\") }]));
    }
}

/// Any source is refused or runs without a panic, and keeps the promise of each place.
pub fn a_template_keeps_its_promises(source: &str, text: &str) {
    let body = json!({ "v": text, "n": 1.5, "list": [text, 2, null], "map": { "v": text } }).to_string();
    let scope = scope(body.as_bytes(), text);
    for place in [BODY, Place::Body { content_type: Some("application/json".into()) }] {
        match compile(source, &place).map(|template| template.render(&scope)) {
            Some(Ok(rendered)) => {
                assert!(!rendered.is_json || is_well_formed(&rendered.bytes), "{source}: {rendered:?}")
            }
            Some(Err(error)) => assert!(!error.message.contains('\n'), "{error}"),
            None => {}
        }
    }
    if let Some(Ok(json)) = compile(source, &Place::Value).map(|template| template.render_json(&scope)) {
        assert!(is_well_formed(&json), "{source}: {json:?}");
    }
    if let Some(Ok(header)) = compile(source, &Place::Header).map(|template| template.render_text(&scope)) {
        assert!(!header.contains(['\r', '\n']), "{source}: {header:?}");
    }
    _ = compile(source, &Place::Url { allow_hosts: Vec::new() }).map(|template| template.render_text(&scope));
}
