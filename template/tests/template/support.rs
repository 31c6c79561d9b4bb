use std::fmt::Debug;
use std::time::{Duration, SystemTime};

use pipe_api::config::{Part, Place, Text};
use pipe_api::{Bytes, Message, Meta, Origin};
use pipe_template::{CompileError, Compiler, Scope, Site, Template};

pub const BODY: Place = Place::Body { content_type: None };

pub const ORDER: &str = r#"{
  "id": 228930314431312346, "big": 123456789012345678901234567890123456789012345, "price": 1.10, "n": 3,
  "name": "A \"q\" \\ <b>\n", "word": "tea", "none": null, "yes": true, "at": "2027-01-02T10:00:00Z",
  "prices": [1.10, 2e3], "user": { "tags": [ "a b", "c" ], "rate": 0.50 },
  "items": [ {"sku": "x", "cost": 2.50}, {"sku": "y", "cost": 10} ]
}"#;

struct Webhook;

impl Origin for Webhook {
    fn id(&self) -> String {
        "id-1".into()
    }

    fn meta(&self) -> Meta {
        Meta::from_iter([("params".into(), serde_json::json!({ "team": "red" }))])
    }
}

pub fn scope(body: impl AsRef<[u8]>) -> Scope {
    let message = Message {
        key: Some("k1".into()),
        headers: [("X-Event", "push"), ("x-event", "second")].into_iter().collect(),
        timestamp: SystemTime::UNIX_EPOCH + Duration::from_millis(1_700_000_000_250),
        ..Message::new(Bytes::copy_from_slice(body.as_ref()), Webhook)
    };
    Scope::new(message, "hooks".into())
}

/// Text in which `«...»` came from `env` or `file`.
pub fn text(written: &str) -> Text {
    let part = |(position, text): (usize, &str)| [Part::Source, Part::Constant][position % 2](text.into());
    Text { parts: written.split(['«', '»']).enumerate().map(part).collect(), stands_in: false }
}

pub fn site() -> Site {
    Site { first_line: 10, enrichments: Some(vec!["user".into(), "note".into(), "absent".into()]), has_error: true }
}

pub fn typed(content_type: &str) -> Place {
    Place::Body { content_type: Some(content_type.into()) }
}

pub fn url(allow_hosts: &[&str]) -> Place {
    Place::Url { allow_hosts: allow_hosts.iter().map(|host| host.to_string()).collect() }
}

pub fn compile(written: &str, place: &Place) -> Result<Template, CompileError> {
    Compiler::default().template(&text(written), place, &site())
}

pub fn template(written: &str, place: &Place) -> Template {
    compile(written, place).unwrap_or_else(|error| panic!("{written}: {error}"))
}

/// The text, or `load: ...` or `fail: ...` with the error.
pub fn outcome(written: &str, place: &Place, scope: &Scope) -> String {
    match compile(written, place).map(|template| template.render_text(scope)) {
        Ok(Ok(text)) => text,
        Ok(Err(error)) => format!("fail: {error}"),
        Err(error) => format!("load: {}; {}", error.message, error.help.unwrap_or_default()),
    }
}

/// Checks a table. An expected `load: x` or `fail: x` needs only to be such an error, holding `x`.
#[track_caller]
pub fn table<T: Debug>(cases: &[(T, &str)], run: impl Fn(&T) -> String) {
    let mut wrong = String::new();
    for (case, expected) in cases {
        let got = run(case);
        let is_right = match expected.split_at_checked(6) {
            Some((kind @ ("load: " | "fail: "), part)) => got.starts_with(kind) && got.contains(part),
            _ => got == *expected,
        };
        if !is_right {
            wrong += &format!("\n{case:?}\n  expected {expected}\n       got {got}");
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
}

/// Checks templates as they are, and again with a statement that keeps them from being rendered directly.
#[track_caller]
pub fn check(place: &Place, scope: &Scope, cases: &[(&str, &str)]) {
    table(cases, |written| {
        let direct = outcome(written, place, scope);
        // The statement in the other spelling is refused.
        let interpreted =
            ["{% set unused = 0 %}", "{{ $_ := 0 }}"].map(|set| outcome(&format!("{set}{written}"), place, scope));
        if direct.starts_with("load: ") || interpreted.contains(&direct) {
            direct
        } else {
            format!("interpreted, {interpreted:?} rather than {direct}")
        }
    });
}

#[track_caller]
pub fn check_order(cases: &[(&str, &str)]) {
    check(&BODY, &scope(ORDER), cases);
}
