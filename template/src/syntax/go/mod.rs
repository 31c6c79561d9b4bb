//! The Go pipe's spelling, which is that of Go's `text/template`.

mod actions;
mod pipeline;

use minijinja::machinery::parse_expr;

use self::actions::Piece;
pub use self::actions::is_go;
use self::pipeline::Pipeline;
use super::rewrite::Code;
use super::{Node, Rewriter, Use};
use crate::CompileError;
use crate::error::Tag;

const MAX_NESTING: usize = 50;

pub fn parse(rewriter: &mut Rewriter<'_>) -> Result<Vec<Node>, CompileError> {
    let pieces = actions::split(rewriter.source)?;
    let mut reader = Reader { rewriter, pieces: pieces.into_iter(), names: Names::default(), nesting: 0 };
    match reader.nodes()? {
        (nodes, None) => Ok(nodes),
        (_, Some((_, tag))) => Err(CompileError::new("there is no `if`, `range` or `with` for this to end").at(&tag)),
    }
}

/// What `.` and each `$variable` stand for, in MiniJinja's spelling.
#[derive(Clone, Default)]
struct Names {
    /// `None` at the top, where `.JSON` is the variable `JSON`.
    dot: Option<String>,
    variables: Vec<(String, String)>,
}

impl Names {
    fn variable(&self, name: &str) -> Result<&str, CompileError> {
        let found = self.variables.iter().rfind(|(known, _)| known == name).map(|(_, inner)| inner.as_str());
        found.ok_or_else(|| CompileError::unknown("variable", name, self.variables.iter().map(|(known, _)| &**known)))
    }
}

/// The `else` or `end` action that stopped a run of nodes.
type Stop<'a> = Option<(&'a str, Tag)>;

struct Reader<'a, 'r> {
    rewriter: &'r mut Rewriter<'a>,
    pieces: std::vec::IntoIter<Piece<'a>>,
    names: Names,
    nesting: usize,
}

impl<'a> Reader<'a, '_> {
    fn nodes(&mut self) -> Result<(Vec<Node>, Stop<'a>), CompileError> {
        let mut nodes = Vec::new();
        while let Some(piece) = self.pieces.next() {
            match piece {
                Piece::Text(text) => self.rewriter.source.literal(text, &mut nodes),
                Piece::Action(action, tag) if matches!(keyword(action).0, "else" | "end") => {
                    return Ok((nodes, Some((action, tag))));
                }
                Piece::Action(action, tag) => self.action(action, &tag, &mut nodes).map_err(|error| error.at(&tag))?,
            }
        }
        Ok((nodes, None))
    }

    fn action(&mut self, action: &str, tag: &Tag, nodes: &mut Vec<Node>) -> Result<(), CompileError> {
        if let (opening @ ("if" | "with" | "range"), rest) = keyword(action) {
            if self.nesting == MAX_NESTING {
                return Err(CompileError::new(format!("blocks are nested deeper than {MAX_NESTING} levels")));
            }
            let outer = self.names.clone();
            self.nesting += 1;
            self.block(opening, rest, tag, nodes)?;
            self.nesting -= 1;
            self.names = outer;
            return Ok(());
        }
        let pipeline = self.pipeline(action, 1)?;
        if pipeline.variables.is_empty() {
            let expr = parse_expr(&pipeline.expression).map_err(|error| self.rewriter.source.syntax_error(&error))?;
            nodes.push(Node::Print(self.rewriter.print(&expr, tag)?));
            return Ok(());
        }
        let value = self.code(&pipeline.expression)?;
        self.bind(&pipeline, &[&value], tag, nodes)
    }

    fn block(&mut self, opening: &str, rest: &str, tag: &Tag, nodes: &mut Vec<Node>) -> Result<(), CompileError> {
        let is_range = opening == "range";
        let pipeline = self.pipeline(rest, if is_range { 2 } else { 1 })?;
        let value = self.code(&pipeline.expression)?;
        let ((_, key), (dot_name, dot)) = (self.fresh("", "")?, self.fresh("", "")?);
        let (mut body, mut otherwise) = (Vec::new(), Vec::new());
        if !is_range {
            nodes.push(Node::set(&dot, &value, tag));
            self.bind(&pipeline, &[&dot], tag, nodes)?;
        }
        let around = self.names.clone();
        if is_range {
            self.bind(&pipeline, &[&key, &dot], tag, &mut body)?;
        }
        if opening != "if" {
            self.names.dot = Some(dot_name);
        }
        let (inside, mut stop) = self.nodes()?;
        body.extend(inside);
        self.names = around;
        match stop.as_ref().map(|(action, tag)| (keyword(action), tag.clone())) {
            Some((("else", ""), _)) => (otherwise, stop) = self.nodes()?,
            // It shares this block's `end`.
            Some((("else", chained), tag)) if !is_range && keyword(chained).0 == opening => {
                self.action(chained, &tag, &mut otherwise).map_err(|error| error.at(&tag))?;
                stop = Some(("end", tag));
            }
            _ => {}
        }
        match stop {
            Some(("end", _)) => {}
            Some((_, tag)) => return Err(CompileError::new("expected `{{ end }}`").at(&tag)),
            None => return Err(CompileError::new(format!("this `{opening}` has no `{{{{ end }}}}`"))),
        }
        nodes.push(match is_range {
            true => Node::each(&format!("{key}, {dot} in {value}|__go_range"), body, otherwise, tag),
            false => Node::branch(&dot, body, otherwise, tag),
        });
        Ok(())
    }

    /// Gives the pipeline's variables the last of `values`.
    fn bind(
        &mut self,
        pipeline: &Pipeline,
        values: &[&str],
        tag: &Tag,
        nodes: &mut Vec<Node>,
    ) -> Result<(), CompileError> {
        for (variable, value) in pipeline.variables.iter().rev().zip(values.iter().rev()) {
            if pipeline.declares {
                // MiniJinja lets a loop change an outer variable only through a namespace.
                let (name, namespace) = self.fresh(".value", variable)?;
                nodes.push(Node::set(&namespace, "namespace()", tag));
                self.names.variables.push((variable.clone(), name));
            }
            let namespace = self.rewriter.local(self.names.variable(variable)?)?;
            nodes.push(Node::set(&format!("{namespace}.value"), value, tag));
        }
        Ok(())
    }

    /// Declares a new variable, which errors call `written`; gives its name before and after the rewrite.
    fn fresh(&mut self, suffix: &str, written: &str) -> Result<(String, String), CompileError> {
        let name = format!("__go{}_", self.rewriter.aliases.len());
        self.rewriter.aliases.push((format!("{name}{suffix}"), written.to_owned()));
        self.rewriter.declare(&name).map(|rewritten| (name, rewritten))
    }

    fn pipeline(&self, text: &str, most_variables: usize) -> Result<Pipeline, CompileError> {
        let pipeline = pipeline::translate(text, &self.names, self.rewriter)?;
        if pipeline.variables.len() > most_variables {
            return Err(CompileError::new("too many variables are declared here"));
        }
        Ok(pipeline)
    }

    fn code(&mut self, expression: &str) -> Code {
        let expr = parse_expr(expression).map_err(|error| self.rewriter.source.syntax_error(&error))?;
        self.rewriter.code(&expr, Use::Bound)
    }
}

/// An action's first word, and the rest.
fn keyword(action: &str) -> (&str, &str) {
    let (word, rest) = action.split_at(action.find(|next| !pipeline::is_in_name(next)).unwrap_or(action.len()));
    (word, rest.trim_start())
}
