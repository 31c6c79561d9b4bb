use std::fmt::Display;

use super::Span;

/// One thing that is wrong with a configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub span: Option<Span>,
    pub message: String,
    pub help: Option<String>,
    pub is_warning: bool,
}

impl Diagnostic {
    pub fn error(span: impl Into<Option<Span>>, message: impl Display) -> Self {
        Self { span: span.into(), message: message.to_string(), help: None, is_warning: false }
    }

    pub fn warning(span: Span, message: impl Display) -> Self {
        Self { is_warning: true, ..Self::error(span, message) }
    }

    pub fn help(self, help: impl Into<Option<String>>) -> Self {
        Self { help: help.into(), ..self }
    }
}

/// The known name that `unknown` is most likely a slip for.
pub fn closest<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let unknown = unknown.to_lowercase();
    let allowed = (unknown.len() / 3).max(1) + usize::from(unknown.len() > 3);
    known
        .into_iter()
        .map(|name| (strsim::osa_distance(&unknown, &name.to_lowercase()), name))
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

/// Advice for an unknown name: the closest known one, else all of them.
pub fn did_you_mean<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    const MOST_LISTED: usize = 24;
    let known: Vec<&str> = known.into_iter().collect();
    match closest(unknown, known.iter().copied()) {
        Some(name) => Some(format!("did you mean `{name}`?")),
        None if (1..=MOST_LISTED).contains(&known.len()) => Some(format!("expected one of `{}`", known.join("`, `"))),
        None => None,
    }
}
