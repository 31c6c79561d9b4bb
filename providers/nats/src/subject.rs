//! Subjects: their fields, and how patterns relate.

use async_nats::Subject;
use pipe_api::config::{Fields, Place, Templated};
use pipe_api::{Error, Request};

/// A server drops the connection over a protocol line of 4 KiB, which holds a reply subject too.
const MAX_LENGTH: usize = 3900;

/// Declares the subject that an input reads, which may have wildcards.
pub fn declare_pattern(fields: &mut Fields<'_>, name: &'static str) -> String {
    let pattern: String = fields.required(name, "The subject to read, which may have the wildcards `*` and `>`.");
    if !is_pattern(&pattern) {
        let advice = "expected words joined by dots, without spaces, such as \"orders.*\"; `>` may only come last";
        fields.invalid(name, format!("bad `{name}`: {advice}"));
    }
    pattern
}

/// The subject that an output writes to.
#[derive(Clone)]
pub struct Destination {
    field: Templated,
    constant: Option<Subject>,
}

impl Destination {
    pub fn declare(fields: &mut Fields<'_>, name: &'static str) -> Self {
        let text = fields.required(name, "The subject to write to; each placeholder gives one token.");
        let field = fields.templated(name, text, Place::Subject);
        if field.skeleton("x").is_some_and(|skeleton| !is_literal(&skeleton)) {
            let advice = "expected words joined by dots, without spaces or wildcards, such as \"orders.new\"";
            fields.invalid(name, format!("bad `{name}`: {advice}"));
        }
        Self { constant: field.constant().map(Subject::from), field }
    }

    pub fn of(&self, request: &Request) -> Result<Subject, Error> {
        if let Some(subject) = &self.constant {
            return Ok(subject.clone());
        }
        let subject = request.field(&self.field);
        is_literal(subject).then(|| subject.into()).ok_or_else(|| {
            Error::permanent(format!("a subject must be words joined by dots, at most {MAX_LENGTH} bytes in all"))
        })
    }

    /// A pattern for every subject that this can give, taken from its literal text alone.
    pub fn pattern(&self) -> Option<String> {
        let skeleton = self.field.skeleton("\0")?;
        let tokens: Vec<_> = skeleton.split('.').map(|token| if token.contains('\0') { "*" } else { token }).collect();
        Some(tokens.join("."))
    }
}

pub fn is_wildcard(token: &str) -> bool {
    matches!(token, "*" | ">")
}

fn is_pattern(subject: &str) -> bool {
    subject.len() <= MAX_LENGTH
        && !subject.contains(char::is_whitespace)
        && !subject.split('.').any(str::is_empty)
        && !subject.rsplit('.').skip(1).any(|token| token == ">")
}

fn is_literal(subject: &str) -> bool {
    is_pattern(subject) && !subject.split('.').any(is_wildcard)
}

/// Whether `wide` matches every subject that `narrow` does.
pub fn covers(wide: &str, narrow: &str) -> bool {
    let mut narrow = narrow.split('.');
    for token in wide.split('.') {
        match (token, narrow.next()) {
            (_, None) => return false,
            (">", _) => return true,
            (_, Some(">")) => return false,
            (token, Some(other)) if token == "*" || token == other => {}
            _ => return false,
        }
    }
    narrow.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_only_what_it_matches_entirely() {
        for (wide, narrow) in [("a", "a"), ("a.*", "a.b"), ("a.*", "a.*"), ("a.>", "a.*.c"), ("a.>", "a.>")] {
            assert!(covers(wide, narrow), "{wide} covers {narrow}");
        }
        for (wide, narrow) in [("a", "a.b"), ("a.b", "a.*"), ("a.*", "a.>"), ("a.>", "a"), ("a.*", "a.b.c")] {
            assert!(!covers(wide, narrow), "{wide} does not cover {narrow}");
        }
    }

    #[test]
    fn malformed_subjects_are_told_apart() {
        for subject in ["", "a..b", ".a", "a.", "a b", "a.>.b", "a\r\nPUB b"] {
            assert!(!is_pattern(subject), "{subject:?}");
        }
        assert!(is_pattern("a.*.>") && !is_literal("a.*") && is_literal("a.b*"));
    }
}
