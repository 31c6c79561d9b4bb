//! The functions of Go's `text/template` that MiniJinja has no equal of.

use std::sync::LazyLock;

use minijinja::value::ValueKind;
use minijinja::{Environment, Value};
use regex::{Captures, Regex};

use super::{Outcome, failure, helpers};
use crate::json::{Kind, text};
use crate::value::{self, Datum, Form, Marked, is_missing};

/// Flags, width, precision and verb.
static DIRECTIVE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)%([-+0 ]*)([0-9]{0,3})(?:\.([0-9]{0,3}))?(.?)").expect("a valid pattern"));

pub fn register(environment: &mut Environment<'static>) {
    environment.add_filter("__go_range", range);
    environment.add_filter("__go_len", len);
    environment.add_filter("__go_print", print);
    environment.add_filter("__exact___go_printf", printf);
}

/// Keys and values; an object's in the order of its keys.
fn range(value: &Value) -> Outcome {
    let value = Form::Plain.apply(value.clone());
    if let Some(fields) = value::fields(&value) {
        let mut fields: Vec<_> = fields.collect();
        fields.sort_by(|(left, _), (right, _)| left.cmp(right));
        return Ok(fields.into_iter().map(Value::from).collect());
    }
    match (value.kind(), value.as_i64()) {
        (ValueKind::Seq | ValueKind::Iterable, _) => Ok(Value::make_iterable(move || {
            value::elements(&value).try_iter().into_iter().flatten().enumerate().map(Value::from)
        })),
        (ValueKind::Number, Some(count)) => {
            Ok(Value::make_iterable(move || (0..count).map(|at| Value::from((at, at)))))
        }
        _ if value.is_none() || is_missing(&value) => Ok(Value::UNDEFINED),
        _ => Err(failure(format!("`range` cannot go over {}", Datum::of(&value).kind().name()))),
    }
}

/// Go counts a string's bytes.
fn len(value: &Value) -> Outcome<usize> {
    match Datum::of(value).kind() {
        Kind::String => Ok(Datum::of(value).bytes()?.len()),
        kind => value.len().ok_or_else(|| failure(format!("{} has no `len`", kind.name()))),
    }
}

/// Go puts a space between two operands when neither is a string.
fn print(values: &[Value]) -> Outcome<String> {
    let (mut printed, mut follows_string) = (String::new(), true);
    for datum in values.iter().map(Datum::of) {
        let is_string = datum.kind() == Kind::String;
        printed.extend([if is_string || follows_string { "" } else { " " }, &datum.text()?]);
        follows_string = is_string;
    }
    Ok(printed)
}

pub fn check_printf(format: &str, values: usize) -> Result<(), String> {
    let mut wanted = 0;
    for directive in DIRECTIVE.captures_iter(format) {
        match &directive[4] {
            "%" => {}
            "s" | "v" | "d" | "f" | "q" => wanted += 1,
            _ => return Err("`printf` knows only `%s`, `%v`, `%d`, `%f`, `%q` and `%%`".into()),
        }
    }
    if wanted == values { Ok(()) } else { Err(format!("the format of `printf` takes {wanted} values, not {values}")) }
}

fn printf(format: &Value, values: &[Value]) -> Outcome {
    let format = Datum::of(format).text()?;
    check_printf(&format, values.len()).map_err(failure)?;
    let (mut printed, mut done, mut values) = (String::new(), 0, values.iter());
    let mut only_verb = None;
    for directive in DIRECTIVE.captures_iter(&format) {
        let span = directive.get_match().range();
        printed.push_str(&format[done..span.start]);
        match (&directive[4] != "%").then(|| values.next()).flatten() {
            Some(value) => printed.push_str(&padded(&directive, &converted(&directive, value)?)),
            None => printed.push('%'),
        }
        only_verb = directive[4].chars().next().filter(|_| span.len() == format.len());
        done = span.end;
    }
    printed.push_str(&format[done..]);
    // In Go these are the ways to write a JSON string or number, so they must not be quoted again.
    Ok(match only_verb {
        Some('q') => Value::from_object(Marked::Json(printed)),
        Some('d' | 'f') if !printed.contains(' ') => {
            helpers::fromjson(&printed.as_str().into()).unwrap_or(printed.into())
        }
        _ => printed.into(),
    })
}

fn converted(directive: &Captures<'_>, value: &Value) -> Outcome<String> {
    let (datum, verb) = (Datum::of(value), &directive[4]);
    let precision = directive.get(3).map(|digits| digits.as_str().parse().unwrap_or(0));
    let text = datum.text()?;
    if !matches!(verb, "d" | "f") {
        let cut: String = text.chars().take(precision.unwrap_or(usize::MAX)).collect();
        return Ok(if verb == "q" { format!("\"{}\"", text::escaped(&cut)) } else { cut });
    }
    let number = text.parse::<f64>().ok().filter(|_| datum.kind() == Kind::Number);
    let digits = match (verb, number) {
        ("f", Some(number)) => format!("{number:.*}", precision.unwrap_or(6)),
        (_, Some(_)) if !text.contains(['.', 'e', 'E']) => text.into_owned(),
        (_, Some(number)) if number.fract() == 0.0 => format!("{number:.0}"),
        (_, Some(_)) => return Err(failure("`%d` needs a whole number")),
        (_, None) => return Err(failure(format!("`%{verb}` needs a number, not {}", datum.kind().name()))),
    };
    let sign = ["+", " "].into_iter().find(|sign| directive[1].contains(sign) && !digits.starts_with('-'));
    Ok(format!("{}{digits}", sign.unwrap_or_default()))
}

fn padded(directive: &Captures<'_>, text: &str) -> String {
    let (flags, width) = (&directive[1], directive[2].parse().unwrap_or(0));
    if flags.contains('-') {
        format!("{text:<width$}")
    } else if flags.contains('0') {
        let is_signed = matches!(&directive[4], "d" | "f") && text.starts_with(['-', '+', ' ']);
        let (sign, rest) = text.split_at(usize::from(is_signed));
        format!("{sign}{rest:0>width$}", width = width.saturating_sub(sign.len()))
    } else {
        format!("{text:>width$}")
    }
}
