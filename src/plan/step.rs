//! The blocks of a pipe that shape a message and send it: `transform`, `enrich`, `action` and the rest.

use std::time::Duration;

use pipe_api::config::{Diagnostic, Fields, Place, Span, Spanned, Text, Value};
use pipe_template::{Condition, Pointer, Template};
use regex::Regex;

use super::Retry;
use super::loader::Known;
use super::templates::{Templates, Written, pointer};
use crate::config::value_template;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    Transform,
    Enrich,
    Action,
    OnSuccess,
    Respond,
    OnFail,
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Transform => "transform",
            Self::Enrich => "enrich",
            Self::Action => "action",
            Self::OnSuccess => "on_success",
            Self::Respond => "respond",
            Self::OnFail => "on_fail",
        }
    }

    fn sends(self) -> bool {
        !matches!(self, Self::Transform | Self::Respond)
    }
}

/// `when` and `match`.
#[derive(Default)]
pub struct Guard {
    pub when: Option<Condition>,
    pub patterns: Vec<(Pointer, Regex)>,
    /// The parts of the current message that it reads, as written, each with its place.
    pub(super) reads: Vec<Spanned<String>>,
}

impl Guard {
    pub fn is_empty(&self) -> bool {
        self.when.is_none() && self.patterns.is_empty()
    }

    pub(super) fn decode(templates: &Templates<'_>, fields: &mut Fields<'_>) -> Self {
        let when: Option<Spanned<Text>> = fields.optional("when", "An expression that must hold.");
        let patterns: Option<Vec<(Spanned<String>, Spanned<String>)>> =
            fields.optional("match", "For each JSON Pointer, a regex that its value must match.");
        let pointers = patterns.iter().flatten().map(|(path, _)| path.clone());
        let reads = when.iter().flat_map(super::follow_up::fields_in).chain(pointers).collect();
        let compile = |(path, pattern): &(Spanned<String>, Spanned<String>)| {
            let report = |error: regex::Error| {
                let reason = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
                fields.report(Diagnostic::error(pattern.span, format!("bad regex: {reason}")));
            };
            let regex = Regex::new(&pattern.value).map_err(report).ok();
            pointer(fields, path).zip(regex)
        };
        let patterns = patterns.iter().flatten().filter_map(compile).collect();
        Self { when: when.and_then(|when| templates.condition(fields, &when)), patterns, reads }
    }
}

pub struct Step {
    pub stage: Stage,
    pub span: Span,
    /// Its place among the pipe's [`super::PipePlan::steps`].
    pub index: u32,
    /// Empty when it has none.
    pub label: String,
    /// A hash of the block as evaluated, and then of its pipe too. No two steps of a pipe share one.
    pub mark: u64,
    pub guard: Guard,
    pub cases: Vec<(Guard, Variant)>,
    /// `None` when only the cases name an output.
    pub default: Option<Variant>,
    pub retry: Retry,
    pub enrich: Option<Enrich>,
}

impl Step {
    /// Its cases, and then its own fields.
    pub fn variants(&self) -> impl Iterator<Item = &Variant> {
        self.cases.iter().map(|(_, case)| case).chain(&self.default)
    }

    pub(super) fn variants_mut(&mut self) -> impl Iterator<Item = &mut Variant> {
        self.cases.iter_mut().map(|(_, case)| case).chain(&mut self.default)
    }
}

/// A step's own fields, or those of one of its cases laid over them.
pub struct Variant {
    pub shape: Shape,
    /// An index into the pipe's targets.
    pub target: Option<usize>,
    /// Names the step in delivery ids.
    pub id: u64,
    /// What a send that succeeded is remembered by: the step's mark, and this output.
    pub mark: u64,
    /// `respond`'s status.
    pub status: Option<Template>,
}

#[derive(Default)]
pub struct Shape {
    pub body: Option<Template>,
    pub set: Vec<(Pointer, Template)>,
    pub remove: Vec<Pointer>,
    pub key: Option<Template>,
    pub headers: Vec<(String, Template)>,
    pub content_type: Option<String>,
}

impl Shape {
    pub fn edits_body(&self) -> bool {
        !self.set.is_empty() || !self.remove.is_empty()
    }

    pub fn makes_body(&self) -> bool {
        self.body.is_some() || self.edits_body()
    }
}

pub struct Enrich {
    pub name: String,
    pub cache: Option<Duration>,
    pub optional: bool,
    pub into: Option<Pointer>,
    pub merge: bool,
}

/// An output, as one stage of a pipe uses it.
#[derive(Clone, PartialEq, Eq)]
pub struct Target {
    pub stage: Stage,
    pub output: String,
}

/// The fields that a `case` may replace.
#[derive(Clone, Default)]
struct Replaceable {
    output: Option<Spanned<String>>,
    status: Option<Spanned<Text>>,
    body: Option<Written>,
    set: Option<Vec<(Spanned<String>, Spanned<Value>)>>,
    remove: Option<Vec<Spanned<String>>>,
    key: Option<Spanned<Text>>,
    headers: Option<Vec<(Spanned<String>, Spanned<Text>)>>,
    content_type: Option<String>,
}

impl Replaceable {
    fn decode(stage: Stage, base: Self, fields: &mut Fields<'_>) -> Self {
        let mut own = Self::default();
        if stage.sends() {
            own.output = fields.optional("output", "The output to send to.");
        } else if stage == Stage::Respond {
            own.status = fields.optional("status", "The HTTP status; 200 by default.");
        }
        Self {
            output: own.output.or(base.output),
            status: own.status.or(base.status),
            body: decode_body(fields).or(base.body),
            set: fields.optional("set", "For each JSON Pointer, the value or template to put there.").or(base.set),
            remove: fields.optional("remove", "JSON Pointers to take out of the body.").or(base.remove),
            key: fields.optional("key", "A new key.").or(base.key),
            headers: fields.optional("headers", "Headers to add.").or(base.headers),
            content_type: fields
                .optional("content_type", "The body's type, which decides how values are escaped.")
                .or(base.content_type),
        }
    }
}

fn decode_body(fields: &mut Fields<'_>) -> Option<Written> {
    let inline = fields.optional("template", "A new body.");
    let Some(path) = fields.optional::<Spanned<String>>("template_file", "A file that holds the template.") else {
        return inline.map(|text| Written { text, is_file: false });
    };
    if inline.is_some() {
        fields.invalid("template_file", "give `template` or `template_file`, not both");
    }
    let file = fields.folder().join(&path.value);
    let unreadable =
        |error| format!("cannot read the template: {error}; a relative path counts from this file's folder");
    let text =
        fields.findings().read(&file).map_err(|error| fields.invalid("template_file", unreadable(error))).ok()?;
    Some(Written { text: Spanned { value: Text::source(text), span: path.span }, is_file: true })
}

/// Decodes the steps of one pipe.
pub(super) struct Steps<'a> {
    pub known: &'a Known<'a>,
    pub templates: Templates<'a>,
    pub retry: Retry,
    pub targets: Vec<Target>,
}

impl Steps<'_> {
    pub fn decode(&mut self, stage: Stage, fields: &mut Fields<'_>) -> Step {
        self.templates.site.has_error = stage == Stage::OnFail;
        let guard = Guard::decode(&self.templates, fields);
        let own = Replaceable::decode(stage, Replaceable::default(), fields);
        let enrich = (stage == Stage::Enrich).then(|| decode_enrich(fields));
        let cases = fields.blocks("case", "The first that holds replaces the fields that it names.", |fields| {
            let guard = Guard::decode(&self.templates, fields);
            let replaced = Replaceable::decode(stage, own.clone(), fields);
            (guard, self.variant(stage, replaced, fields))
        });
        let has_default = cases.is_empty() || own.output.is_some() || !stage.sends();
        let default = has_default.then(|| self.variant(stage, own, fields));
        let retry = if stage.sends() { self.retry.refine(fields) } else { self.retry };
        let (span, label, mark) = (fields.span(), fields.name().to_owned(), fields.fingerprint());
        Step { stage, span, index: 0, label, mark, guard, cases, default, retry, enrich }
    }

    fn variant(&mut self, stage: Stage, written: Replaceable, fields: &mut Fields<'_>) -> Variant {
        let target = if stage.sends() { self.target(stage, written.output.as_ref(), fields) } else { None };
        if written
            .status
            .as_ref()
            .is_some_and(|status| !status.value.has_placeholders() && parse_status(&status.value.expose()).is_none())
        {
            fields.invalid("status", "`status` must be a number from 200 to 599");
        }
        let status = written.status.as_ref().and_then(|status| self.templates.template(fields, status, &Place::Header));
        Variant { shape: self.shape(written, fields), target, id: 0, mark: 0, status }
    }

    fn target(&mut self, stage: Stage, name: Option<&Spanned<String>>, fields: &mut Fields<'_>) -> Option<usize> {
        let Some(name) = name else {
            fields.invalid("output", format!("`{}` needs an `output`; add `output = \"NAME\"`", stage.name()));
            return None;
        };
        let output = self.known.output(fields, name)?;
        if stage == Stage::Enrich && (!output.traits.replies || output.traits.joins) {
            let error = Diagnostic::error(name.span, format!("output `{}` gives no reply to enrich with", output.name));
            fields.report(
                error.help("use an `http` output without `batch`, or a `nats` output with `request = true`".to_owned()),
            );
        }
        let target = Target { stage, output: output.name.clone() };
        if !self.targets.contains(&target) {
            self.targets.push(target.clone());
        }
        self.targets.iter().position(|other| *other == target)
    }

    fn shape(&self, written: Replaceable, fields: &mut Fields<'_>) -> Shape {
        let headers = written.headers.unwrap_or_default();
        let names_type = |(name, value): &&(Spanned<String>, Spanned<Text>)| {
            name.value.eq_ignore_ascii_case("content-type") && !value.value.has_placeholders()
        };
        let content_type =
            written.content_type.or_else(|| headers.iter().find(names_type).map(|(_, value)| value.value.expose()));
        let set = |(path, value): &(Spanned<String>, Spanned<Value>)| {
            let value = &Spanned { value: value_template(&value.value), span: value.span };
            pointer(fields, path).zip(self.templates.template(fields, value, &Place::Value))
        };
        Shape {
            set: written.set.iter().flatten().filter_map(set).collect(),
            body: written.body.and_then(|body| self.templates.body(fields, &body, content_type.clone())),
            remove: written.remove.iter().flatten().filter_map(|path| pointer(fields, path)).collect(),
            key: written.key.and_then(|key| self.templates.template(fields, &key, &Place::Value)),
            headers: self.templates.headers(fields, &headers),
            content_type,
        }
    }
}

fn decode_enrich(fields: &mut Fields<'_>) -> Enrich {
    let cache = fields.optional("cache", "How long a reply is used again for the same request.");
    let optional =
        fields.defaulted("optional", false, "A failure leaves the result undefined, and the message goes on.");
    let into = fields.optional("into", "A JSON Pointer at which the reply is also put in the body.");
    let merge =
        fields.defaulted("merge", false, "Merges the reply into the object at `into`, or into the body itself.");
    let into = into.or_else(|| Option::filter(Some(Spanned::default()), |_| merge));
    Enrich {
        name: fields.name().to_owned(),
        cache,
        optional,
        into: into.and_then(|into| pointer(fields, &into)),
        merge,
    }
}

pub fn parse_status(text: &str) -> Option<u16> {
    text.trim().parse().ok().filter(|status| (200..600).contains(status))
}
