//! Reading either spelling into one tree, whose expressions are rewritten for MiniJinja.

mod calls;
mod go;
mod jinja;
mod names;
mod rewrite;
mod source;

pub use self::rewrite::{Rewriter, Use, comparison};
pub use self::source::Source;
use crate::CompileError;
use crate::error::Tag;
use crate::output::Escape;
use crate::path::Path;

pub enum Node {
    Text(String),
    /// Text from `env` or `file`.
    Constant(String),
    Print(Print),
    Statement(Statement),
    /// `break` or `continue`.
    Jump(Statement),
    Block(Block),
}

pub struct Print {
    pub code: String,
    /// Set when the placeholder is a bare path.
    pub path: Option<Path>,
    pub escape: Escape,
    pub tag: Tag,
}

pub struct Statement {
    pub code: String,
    pub tag: Tag,
}

impl Statement {
    pub fn new(code: impl Into<String>, tag: &Tag) -> Self {
        Self { code: code.into(), tag: tag.clone() }
    }
}

pub struct Block {
    pub flow: Flow,
    /// Each opening statement, such as `if` or `else`, with what follows it.
    pub arms: Vec<(Statement, Vec<Node>)>,
    pub end: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// Exactly one arm runs.
    Branch,
    Loop,
    /// The text goes into a variable rather than the output.
    Capture,
}

impl Node {
    fn branch(condition: &str, then: Vec<Self>, otherwise: Vec<Self>, tag: &Tag) -> Self {
        let arms =
            vec![(Statement::new(format!("if {condition}"), tag), then), (Statement::new("else", tag), otherwise)];
        Self::Block(Block { flow: Flow::Branch, arms, end: "endif" })
    }

    fn each(header: &str, body: Vec<Self>, otherwise: Vec<Self>, tag: &Tag) -> Self {
        let arms = vec![(Statement::new(format!("for {header}"), tag), body), (Statement::new("else", tag), otherwise)];
        Self::Block(Block { flow: Flow::Loop, arms, end: "endfor" })
    }

    fn set(target: &str, value: &str, tag: &Tag) -> Self {
        Self::Statement(Statement::new(format!("set {target} = {value}"), tag))
    }
}

pub fn parse(rewriter: &mut Rewriter<'_>) -> Result<Vec<Node>, CompileError> {
    if go::is_go(&rewriter.source.text) { go::parse(rewriter) } else { jinja::parse(rewriter) }
}

/// Parses a whole text as one expression.
pub fn expression(source: &Source) -> Result<minijinja::machinery::ast::Expr<'_>, CompileError> {
    minijinja::machinery::parse_expr(&source.text).map_err(|error| {
        let text = source.text.trim_start();
        let help = match () {
            () if text.starts_with("{{") => Some("this field is an expression: leave out the `{{ }}`"),
            () if text.starts_with('.') => Some("in an expression, write `JSON.x` without the leading dot"),
            () if text.contains("&&") || text.contains("||") => Some("write `and` and `or` for `&&` and `||`"),
            () if error.detail().is_some_and(|detail| detail.contains("after expression")) && text.contains(" = ") => {
                Some("write `==` to compare")
            }
            () => None,
        };
        let refused = CompileError { help: help.map(Into::into), ..source.syntax_error(&error) }.at(&source.whole());
        CompileError { line: error.line().unwrap_or(1), ..refused }
    })
}
