//! Warns of a condition in `respond` or `on_success` that is meant for the message, but reads an action's result.

use std::sync::LazyLock;

use pipe_api::config::{Diagnostic, Fields, Spanned, Text};
use regex::Regex;

use super::loader::Known;
use super::{Guard, PipePlan, Step};

/// The fields of the current message that an expression names, such as `JSON.user.role`.
pub(super) fn fields_in(expression: &Spanned<Text>) -> Vec<Spanned<String>> {
    static FIELD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)(Original\.)?\b(JSON|Form|Headers|Raw)\b(\.\w+|\[[ -\\^-~]+\])*").expect("the regex is valid")
    });
    let text = expression.value.expose();
    let fields = FIELD.find_iter(&text).map(|found| found.as_str()).filter(|field| !field.starts_with("Original"));
    fields.map(|field| Spanned { value: field.to_owned(), span: expression.span }).collect()
}

fn reads(step: &Step) -> impl Iterator<Item = &Spanned<String>> {
    std::iter::once(&step.guard).chain(step.cases.iter().map(|(guard, _)| guard)).flat_map(|guard: &Guard| &guard.reads)
}

/// A field that chose the action, asked about again, is all but certainly meant as it was then.
pub(super) fn check(pipe: &PipePlan, known: &Known<'_>, fields: &mut Fields<'_>) {
    for step in pipe.respond.iter().chain(&pipe.on_success) {
        for field in reads(step) {
            let chosen_by_it = pipe.actions.iter().filter(|action| reads(action).any(|read| read.value == field.value));
            let found = chosen_by_it.flat_map(Step::variants).find_map(|variant| {
                let output = known.outputs.get(pipe.targets[variant.target?].output.as_str())?.as_ref()?;
                let is_rewritten = variant.shape.body.is_some() && !field.value.starts_with("Headers");
                output.traits.replies.then_some("the action's reply").or(is_rewritten.then_some("what the action sent"))
            });
            if let Some(found) = found {
                let (stage, name) = (step.stage.name(), &field.value);
                let original = match name.strip_prefix('/') {
                    Some(path) => format!("Original.JSON.{}` in `when", path.replace('/', ".")),
                    None => format!("Original.{name}"),
                };
                let message = format!("once the action has run, `{name}` in `{stage}` reads {found}, not the message");
                fields.report(
                    Diagnostic::warning(field.span, message).help(format!("for the message, write `{original}`")),
                );
                break;
            }
        }
    }
}
