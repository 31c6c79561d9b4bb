//! The functions that a configuration can call as it loads.

use std::ops::RangeInclusive;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pipe_api::config::{Attribute, Diagnostic, Findings, Node, Part, Span, Spanned, Text, Value, did_you_mean};

use super::json::jsonencode;
use super::operators::{equal, has_constant, joined, member, number, to_bool, to_number, to_text};

pub struct Call<'a> {
    pub arguments: Vec<Node>,
    pub span: Span,
    pub folder: &'a Path,
    pub findings: &'a mut Findings,
}

type Function = fn(&mut Call<'_>) -> Result<Value, String>;

const ANY: usize = usize::MAX;

const FUNCTIONS: &[(&str, RangeInclusive<usize>, Function)] = &[
    ("base64decode", 1..=1, base64decode),
    ("base64encode", 1..=1, |call| call.derive(BASE64_STANDARD.encode(call.string(0)?))),
    ("chomp", 1..=1, |call| call.trim(|text| text, |text| text.trim_end_matches(['\r', '\n']))),
    ("coalesce", 1..=ANY, coalesce),
    ("compact", 1..=1, |call| Ok(Value::List(call.list(0)?.iter().filter(|node| !is_blank(node)).cloned().collect()))),
    ("concat", 1..=ANY, concat),
    ("contains", 2..=2, |call| Ok(Value::Bool(call.list(0)?.iter().any(|node| equal(&node.value, call.value(1)))))),
    ("distinct", 1..=1, distinct),
    ("element", 2..=2, element),
    ("endswith", 2..=2, |call| Ok(Value::Bool(call.string(0)?.ends_with(&call.string(1)?)))),
    ("env", 1..=2, env),
    ("file", 1..=1, file),
    ("flatten", 1..=1, |call| Ok(Value::List(flatten(call.list(0)?)))),
    ("format", 1..=ANY, format),
    ("join", 2..=2, join),
    ("jsonencode", 1..=1, |call| Ok(Value::Text(jsonencode(call.value(0))))),
    ("keys", 1..=1, |call| call.derive_list(call.map(0)?.iter().map(|entry| entry.name.value.as_str()))),
    ("length", 1..=1, length),
    ("lookup", 3..=3, |call| Ok(member(call.value(0), &call.string(1)?).unwrap_or(&call.arguments[2]).value.clone())),
    ("lower", 1..=1, |call| call.derive(call.string(0)?.to_lowercase())),
    ("max", 1..=ANY, |call| call.pick_number(f64::max)),
    ("min", 1..=ANY, |call| call.pick_number(f64::min)),
    ("merge", 1..=ANY, merge),
    ("replace", 3..=3, replace),
    ("reverse", 1..=1, |call| Ok(Value::List(call.list(0)?.iter().rev().cloned().collect()))),
    ("slice", 3..=3, slice),
    ("sort", 1..=1, sort),
    ("split", 2..=2, |call| call.derive_list(call.string(1)?.split(&call.string(0)?))),
    ("startswith", 2..=2, |call| Ok(Value::Bool(call.string(0)?.starts_with(&call.string(1)?)))),
    ("strcontains", 2..=2, |call| Ok(Value::Bool(call.string(0)?.contains(&call.string(1)?)))),
    ("substr", 3..=3, substr),
    ("tobool", 1..=1, |call| to_bool(call.value(0)).map(Value::Bool)),
    ("tonumber", 1..=1, |call| {
        number(call.string(0)?.trim()).or_else(|_| number(&to_number(call.value(0))?.to_string()))
    }),
    ("tostring", 1..=1, |call| call.text(0).map(Value::Text)),
    ("trim", 2..=2, trim),
    ("trimprefix", 2..=2, |call| call.strip(|text, prefix| text.strip_prefix(prefix))),
    ("trimspace", 1..=1, |call| call.trim(str::trim_start, str::trim_end)),
    ("trimsuffix", 2..=2, |call| call.strip(|text, suffix| text.strip_suffix(suffix))),
    ("upper", 1..=1, |call| call.derive(call.string(0)?.to_uppercase())),
    ("urlencode", 1..=1, |call| call.derive(utf8_percent_encode(&call.string(0)?, NON_ALPHANUMERIC).to_string())),
    ("values", 1..=1, |call| Ok(Value::List(call.map(0)?.iter().map(|entry| entry.node.clone()).collect()))),
];

pub fn call(name: &str, mut call: Call<'_>) -> Result<Value, Diagnostic> {
    let span = call.span;
    let Some((_, arity, function)) = FUNCTIONS.iter().find(|function| function.0 == name) else {
        let help = did_you_mean(name, FUNCTIONS.iter().map(|function| function.0));
        return Err(Diagnostic::error(span, format!("unknown function `{name}`")).help(help));
    };
    if !arity.contains(&call.arguments.len()) {
        let expected = match (*arity.start(), *arity.end()) {
            (least, ANY) => format!("at least {least}"),
            (least, most) if least == most => least.to_string(),
            (least, most) => format!("{least} or {most}"),
        };
        return Err(Diagnostic::error(span, format!("`{name}` takes {expected} argument(s)")));
    }
    match function(&mut call) {
        Err(_) if call.arguments.iter().any(|node| node.value.is_unknown()) => Ok(stand_in()),
        result => result.map_err(|message| Diagnostic::error(span, format!("{name}: {message}"))),
    }
}

impl Call<'_> {
    fn value(&self, index: usize) -> &Value {
        &self.arguments[index].value
    }

    fn text(&self, index: usize) -> Result<Text, String> {
        to_text(self.value(index))
    }

    fn string(&self, index: usize) -> Result<String, String> {
        self.text(index).map(|text| text.expose())
    }

    fn list(&self, index: usize) -> Result<&[Node], String> {
        match self.value(index) {
            Value::List(nodes) => Ok(nodes),
            _ => Err(format!("argument {} must be a list", index + 1)),
        }
    }

    fn map(&self, index: usize) -> Result<&[Attribute], String> {
        match self.value(index) {
            Value::Map(entries) => Ok(entries),
            _ => Err(format!("argument {} must be a map", index + 1)),
        }
    }

    /// Text computed from the arguments is a constant if any of them holds one.
    fn derive(&self, text: impl Into<String>) -> Result<Value, String> {
        let texts = || self.arguments.iter().filter_map(|node| to_text(&node.value).ok());
        let derived = if texts().any(|text| has_constant(&text)) { Text::constant(text) } else { Text::source(text) };
        Ok(Value::Text(Text { stands_in: texts().any(|text| text.stands_in), ..derived }))
    }

    fn derive_list<'t>(&self, texts: impl Iterator<Item = &'t str>) -> Result<Value, String> {
        let nodes = texts.map(|text| Ok(Spanned { value: self.derive(text)?, span: self.span }));
        nodes.collect::<Result<_, _>>().map(Value::List)
    }

    fn pick_number(&self, pick: fn(f64, f64) -> f64) -> Result<Value, String> {
        let numbers: Result<Vec<f64>, _> = self.arguments.iter().map(|node| to_number(&node.value)).collect();
        number(&numbers?.into_iter().reduce(pick).unwrap_or_default().to_string())
    }

    fn given(&mut self, text: &str) -> Result<Value, String> {
        self.findings.given.push(text.to_owned());
        Ok(Value::Text(Text::constant(text)))
    }

    fn strip(&self, strip: for<'t> fn(&'t str, &str) -> Option<&'t str>) -> Result<Value, String> {
        let text = self.string(0)?;
        self.derive(strip(&text, &self.string(1)?).unwrap_or(&text))
    }

    /// Trims the outer parts only, so that a template keeps its placeholders.
    fn trim(&self, start: fn(&str) -> &str, end: fn(&str) -> &str) -> Result<Value, String> {
        let mut text = self.text(0)?;
        if let Some(Part::Source(first) | Part::Constant(first)) = text.parts.first_mut() {
            *first = start(first).to_owned();
        }
        if let Some(Part::Source(last) | Part::Constant(last)) = text.parts.last_mut() {
            *last = end(last).to_owned();
        }
        Ok(Value::Text(text))
    }
}

fn is_blank(node: &Node) -> bool {
    matches!(node.value, Value::Null) || equal(&node.value, &Value::Text(Text::default()))
}

fn stand_in() -> Value {
    Value::Text(Text { stands_in: true, ..Text::constant("unset") })
}

fn env(call: &mut Call<'_>) -> Result<Value, String> {
    let name = call.string(0)?;
    match (std::env::var(&name), call.arguments.get(1)) {
        (Ok(value), _) => call.given(&value),
        (Err(std::env::VarError::NotUnicode(_)), _) => Err(format!("the variable `{name}` is not UTF-8")),
        (Err(_), Some(default)) => Ok(match &default.value {
            Value::Text(text) => Value::Text(Text { stands_in: text.stands_in, ..Text::constant(text.expose()) }),
            other => other.clone(),
        }),
        (Err(_), None) if call.findings.allow_unset => Ok(stand_in()),
        (Err(_), None) => {
            Err(format!("the variable `{name}` is not set; set it, or give a default: env(\"{name}\", \"...\")"))
        }
    }
}

fn file(call: &mut Call<'_>) -> Result<Value, String> {
    match call.findings.read(&call.folder.join(call.string(0)?)) {
        Ok(text) => call.given(text.strip_suffix('\n').unwrap_or(&text)),
        Err(_) if call.findings.allow_unset => Ok(stand_in()),
        Err(error) => Err(format!("{error}; a relative path counts from this file's folder")),
    }
}

fn base64decode(call: &mut Call<'_>) -> Result<Value, String> {
    let bytes = BASE64_STANDARD.decode(call.string(0)?).map_err(|_| "the text is not base64")?;
    call.derive(String::from_utf8(bytes).map_err(|_| "the result is not UTF-8")?)
}

fn coalesce(call: &mut Call<'_>) -> Result<Value, String> {
    Ok(call.arguments.iter().find(|node| !is_blank(node)).ok_or("every argument is null or empty")?.value.clone())
}

fn concat(call: &mut Call<'_>) -> Result<Value, String> {
    let lists: Result<Vec<_>, _> = (0..call.arguments.len()).map(|index| call.list(index)).collect();
    Ok(Value::List(lists?.concat()))
}

fn distinct(call: &mut Call<'_>) -> Result<Value, String> {
    let mut kept: Vec<Node> = Vec::new();
    for node in call.list(0)? {
        if !kept.iter().any(|other| equal(&other.value, &node.value)) {
            kept.push(node.clone());
        }
    }
    Ok(Value::List(kept))
}

fn element(call: &mut Call<'_>) -> Result<Value, String> {
    let list = call.list(0)?;
    let index = (to_number(call.value(1))? as usize).checked_rem(list.len()).ok_or("the list is empty")?;
    Ok(list[index].value.clone())
}

fn flatten(nodes: &[Node]) -> Vec<Node> {
    let flat = |node: &Node| if let Value::List(inner) = &node.value { flatten(inner) } else { vec![node.clone()] };
    nodes.iter().flat_map(flat).collect()
}

fn format(call: &mut Call<'_>) -> Result<Value, String> {
    let pattern = call.string(0)?;
    let literal = if has_constant(&call.text(0)?) { Text::constant } else { Text::source };
    let (mut text, mut rest, mut values) = (Text::default(), pattern.as_str(), call.arguments[1..].iter());
    while let Some((before, after)) = rest.split_once('%') {
        text.append(literal(before));
        let (verb, after) = after.split_at_checked(1).unwrap_or_default();
        text.append(match verb {
            "%" => literal("%"),
            "s" | "d" | "v" => to_text(&values.next().ok_or("there are more verbs than values")?.value)?,
            _ => return Err("the verbs are %s, %d, %v and %%".into()),
        });
        rest = after;
    }
    text.append(literal(rest));
    Ok(Value::Text(text))
}

fn join(call: &mut Call<'_>) -> Result<Value, String> {
    let items: Result<Vec<_>, _> = call.list(1)?.iter().map(|node| to_text(&node.value)).collect();
    Ok(Value::Text(joined("", items?, &call.text(0)?, "")))
}

fn length(call: &mut Call<'_>) -> Result<Value, String> {
    let length = match call.value(0) {
        Value::List(nodes) => nodes.len(),
        Value::Map(entries) => entries.len(),
        _ => call.string(0)?.chars().count(),
    };
    Ok(Value::Number(length.into()))
}

fn merge(call: &mut Call<'_>) -> Result<Value, String> {
    let mut merged: Vec<Attribute> = Vec::new();
    for index in 0..call.arguments.len() {
        for entry in call.map(index)? {
            merged.retain(|other| other.name.value != entry.name.value);
            merged.push(entry.clone());
        }
    }
    Ok(Value::Map(merged))
}

fn replace(call: &mut Call<'_>) -> Result<Value, String> {
    let (text, old, new) = (call.text(0)?, call.string(1)?, call.text(2)?);
    if has_constant(&text) {
        return call.derive(text.expose().replace(&old, &new.expose()));
    }
    Ok(Value::Text(joined("", text.expose().split(&old).map(Text::source), &new, "")))
}

fn slice(call: &mut Call<'_>) -> Result<Value, String> {
    let range = to_number(call.value(1))? as usize..to_number(call.value(2))? as usize;
    Ok(Value::List(call.list(0)?.get(range).ok_or("the range is outside the list")?.to_vec()))
}

fn sort(call: &mut Call<'_>) -> Result<Value, String> {
    let mut nodes = call.list(0)?.to_vec();
    nodes.sort_by_cached_key(|node| to_text(&node.value).map(|text| text.expose()).ok());
    Ok(Value::List(nodes))
}

fn substr(call: &mut Call<'_>) -> Result<Value, String> {
    let (text, offset, length) = (call.string(0)?, to_number(call.value(1))?, to_number(call.value(2))?);
    let skipped = if offset < 0.0 { text.chars().count() as f64 + offset } else { offset };
    let length = if length < 0.0 { usize::MAX } else { length as usize };
    call.derive(text.chars().skip(skipped as usize).take(length).collect::<String>())
}

fn trim(call: &mut Call<'_>) -> Result<Value, String> {
    let characters = call.string(1)?;
    call.derive(call.string(0)?.trim_matches(|character| characters.contains(character)))
}
