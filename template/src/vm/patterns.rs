//! Regular expressions.

use std::cell::RefCell;
use std::sync::Arc;

use minijinja::value::Object;
use minijinja::{Environment, Value};
use regex::Regex;

use super::{Outcome, failure};
use crate::json::Kind;
use crate::value::{Datum, check_size, is_missing};

pub fn register(environment: &mut Environment<'static>) {
    environment.add_test("matching", matching);
    environment.add_filter("regex_replace", replace);
    environment.add_filter("regex_captures", captures);
}

#[derive(Debug)]
struct Pattern(Regex);

impl Object for Pattern {}

/// Compiles a literal pattern at load.
pub fn pattern(text: &str) -> Result<Value, String> {
    compile(text).map(Value::from_object)
}

fn compile(text: &str) -> Result<Pattern, String> {
    Regex::new(text).map(Pattern).map_err(|error| {
        // The lines before the last quote the pattern.
        let report = error.to_string();
        format!("bad regular expression: {}", report.lines().last().unwrap_or_default().trim_start_matches("error: "))
    })
}

fn compiled(pattern: &Value) -> Outcome<Arc<Pattern>> {
    thread_local! {
        /// Spares `select("matching", ...)` a compilation for each element.
        static LATEST: RefCell<Option<Arc<Pattern>>> = const { RefCell::new(None) };
    }
    if let Some(compiled) = pattern.downcast_object() {
        return Ok(compiled);
    }
    let text = Datum::of(pattern).text()?;
    LATEST.with_borrow_mut(|latest| match latest {
        Some(compiled) if compiled.0.as_str() == text => Ok(compiled.clone()),
        _ => Ok(latest.insert(Arc::new(compile(&text).map_err(failure)?)).clone()),
    })
}

fn matching(value: &Value, pattern: &Value) -> Outcome<bool> {
    let datum = Datum::of(value);
    let is_scalar = !is_missing(value) && matches!(datum.kind(), Kind::String | Kind::Number | Kind::Bool);
    Ok(is_scalar && compiled(pattern)?.0.is_match(&String::from_utf8_lossy(&datum.bytes()?)))
}

fn replace(value: &Value, pattern: &Value, replacement: &Value) -> Outcome<String> {
    let (text, replacement) = (Datum::of(value).text()?, Datum::of(replacement).text()?);
    let (mut replaced, mut done) = (String::new(), 0);
    for found in compiled(pattern)?.0.captures_iter(&text) {
        replaced.push_str(&text[done..found.get_match().start()]);
        found.expand(&replacement, &mut replaced);
        done = found.get_match().end();
        check_size(replaced.len())?;
    }
    Ok(replaced + &text[done..])
}

/// The named groups of the first match, or null when there is none.
fn captures(value: &Value, pattern: &Value) -> Outcome {
    let (text, pattern) = (Datum::of(value).text()?, compiled(pattern)?);
    let groups = pattern.0.captures(&text).map(|found| {
        let names = pattern.0.capture_names().flatten();
        Value::from_pairs(names.map(|name| (name, Value::from(found.name(name).map(|group| group.as_str())))))
    });
    Ok(groups.into())
}
