use std::error::Error;
use std::fmt::{self, Display};

use minijinja::ErrorKind;

/// Why a template or an expression was refused at load.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CompileError {
    pub message: String,
    pub help: Option<String>,
    /// The offending placeholder or name, exactly as written.
    pub snippet: Option<String>,
    /// Counted from 1 within the text.
    pub line: usize,
}

impl CompileError {
    pub(crate) fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), help: None, snippet: None, line: 0 }
    }

    pub(crate) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub(crate) fn unknown<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let help = pipe_api::config::did_you_mean(name, known);
        Self { help, snippet: Some(name.to_owned()), ..Self::new(format!("unknown {kind} `{name}`")) }
    }

    /// Places the error, unless a tag nested deeper has done so.
    pub(crate) fn at(self, tag: &Tag) -> Self {
        if self.line > 0 {
            return self;
        }
        Self { snippet: self.snippet.or_else(|| Some(tag.written.clone())), line: tag.line, ..self }
    }
}

impl Display for CompileError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "line {}: {}", self.line, self.message)
    }
}

impl Error for CompileError {}

/// Why a message could not be rendered, tested or edited.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RenderError {
    /// One line, which never holds what `env` or `file` gave.
    pub message: String,
    /// The fault is in the body, which is not JSON, rather than in the template.
    pub unreadable: bool,
}

impl RenderError {
    #[cold]
    pub(crate) fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), unreadable: false }
    }

    #[cold]
    pub(crate) fn at(self, tag: &Tag) -> Self {
        let written = tag.written.lines().map(str::trim).collect::<Vec<_>>().join(" ");
        let message = format!("{}, in `{written}` on line {}", self.message, tag.file_line);
        Self { message: message.replace(['\r', '\n'], " "), ..self }
    }
}

impl Display for RenderError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl Error for RenderError {}

impl From<RenderError> for minijinja::Error {
    fn from(error: RenderError) -> Self {
        Self::from(ErrorKind::InvalidOperation).with_source(error)
    }
}

/// A placeholder or statement, for errors to point at.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tag {
    pub written: String,
    /// Its line within the text.
    pub line: usize,
    /// Its line within the configuration file.
    pub file_line: usize,
}

impl From<minijinja::Error> for RenderError {
    fn from(error: minijinja::Error) -> Self {
        let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
        match (causes.find_map(|cause| cause.downcast_ref::<Self>()), error.kind(), error.detail()) {
            (Some(own), ..) => own.clone(),
            (_, ErrorKind::OutOfFuel, _) => Self::new("the template does too much work for a message of this size"),
            (_, _, Some(detail)) => Self::new(detail),
            (_, kind, None) => Self::new(kind),
        }
    }
}

/// Masks what `env` and `file` gave in a message that may quote values.
pub(crate) fn scrub(message: &str, secrets: &[String]) -> String {
    let spellings = secrets.iter().flat_map(|secret| [secret.clone(), secret.escape_debug().to_string()]);
    spellings.fold(message.to_owned(), |message, secret| message.replace(&secret, "***"))
}
