use std::fmt::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use minijinja::value::Object;
use minijinja::{Environment, State, Value};

use super::Outcome;
use crate::error::{Tag, scrub};
use crate::output::{Escape, Sink};
use crate::path::Path;
use crate::syntax::{Flow, Node, Rewriter};
use crate::value::{Datum, Form, check_size};
use crate::{CompileError, RenderError, Scope};

/// Fuel is set for a whole environment, so each run burns off what its message does not earn it.
pub const FULL_TANK: u64 = 1 << 40;
const FUEL_FOR_ANY_MESSAGE: u64 = 2_000_000;
const FUEL_PER_BYTE: u64 = 16;

pub enum Operand {
    Constant(Value),
    Path(Path, Form),
}

/// Rewritten code. It writes to a [`Sink`] through `__run`, since MiniJinja's output holds only UTF-8.
pub struct Program {
    environment: Environment<'static>,
    tables: Arc<Tables>,
    /// For each line of the code.
    tags: Vec<Tag>,
    secrets: Vec<String>,
}

#[derive(Default)]
struct Tables {
    operands: Vec<Operand>,
    texts: Vec<String>,
    escapes: Vec<Escape>,
}

impl Program {
    pub fn template(nodes: Vec<Node>, rewriter: Rewriter<'_>) -> Result<Self, CompileError> {
        let mut listing = Listing::new();
        listing.nodes(nodes, false);
        listing.finish(rewriter)
    }

    pub fn expression(code: &str, rewriter: Rewriter<'_>) -> Result<Self, CompileError> {
        let mut listing = Listing::new();
        listing.statement(format_args!("do __run.give({code})"), rewriter.source.whole());
        listing.finish(rewriter)
    }

    pub fn render(&self, scope: &Scope, sink: Sink) -> Result<Sink, RenderError> {
        self.run(scope, sink).map(|output| output.sink)
    }

    pub fn evaluate(&self, scope: &Scope) -> Result<Value, RenderError> {
        self.run(scope, Sink::default()).map(|output| output.value)
    }

    fn run(&self, scope: &Scope, sink: Sink) -> Result<Output, RenderError> {
        let output = Mutex::new(Output { sink, value: Value::UNDEFINED });
        let run = Arc::new(Run { scope: scope.clone(), tables: self.tables.clone(), output });
        let rendered =
            self.environment.get_template("").and_then(|code| code.render(Value::from_dyn_object(run.clone())));
        rendered.map(|_| std::mem::take(&mut *run.output())).map_err(|error| self.explain(error))
    }

    fn explain(&self, error: minijinja::Error) -> RenderError {
        let tag = error.line().and_then(|line| self.tags.get(line.checked_sub(1)?));
        let error = RenderError::from(error);
        let error = RenderError { message: scrub(&error.message, &self.secrets), ..error };
        match tag {
            Some(tag) => error.at(tag),
            None => error,
        }
    }
}

/// The code as it is written, one statement a line.
#[derive(Default)]
struct Listing {
    code: String,
    tags: Vec<Tag>,
    tables: Tables,
}

impl Listing {
    fn new() -> Self {
        let mut listing = Self::default();
        listing.statement("do __run.start()", Tag::default());
        listing
    }

    fn statement(&mut self, code: impl fmt::Display, tag: Tag) {
        _ = write!(self.code, "{{% {code}\n%}}");
        self.tags.push(tag);
    }

    fn nodes(&mut self, nodes: Vec<Node>, is_captured: bool) {
        for node in nodes {
            match node {
                Node::Text(text) | Node::Constant(text) if text.is_empty() => {}
                Node::Text(text) | Node::Constant(text) => {
                    let call = format!("({})", self.tables.texts.len());
                    self.tables.texts.push(text);
                    match is_captured {
                        true => self.code += &format!("{{{{ __run.quote{call} }}}}"),
                        false => self.code += &format!("{{% do __run.text{call} %}}"),
                    }
                }
                Node::Print(print) if is_captured => {
                    self.code += &format!("{{{{ {}|string\n}}}}", print.code);
                    self.tags.push(print.tag);
                }
                Node::Print(print) => {
                    let escape = self.tables.escapes.len();
                    self.tables.escapes.push(print.escape);
                    self.statement(format_args!("do __run.print({escape}, {})", print.code), print.tag);
                }
                Node::Statement(statement) | Node::Jump(statement) => self.statement(statement.code, statement.tag),
                Node::Block(block) => {
                    let tag = block.arms[0].0.tag.clone();
                    for (opening, nodes) in block.arms {
                        self.statement(opening.code, opening.tag);
                        self.nodes(nodes, is_captured || block.flow == Flow::Capture);
                    }
                    self.statement(block.end, tag);
                }
            }
        }
    }

    fn finish(self, rewriter: Rewriter<'_>) -> Result<Program, CompileError> {
        let mut environment = rewriter.compiler.environment.clone();
        environment.add_template_owned("", self.code).map_err(|error| {
            let tag = error.line().and_then(|line| self.tags.get(line.checked_sub(1)?));
            CompileError::new("this is too long or too deeply nested").at(tag.unwrap_or(&rewriter.source.whole()))
        })?;
        let tables = Arc::new(Tables { operands: rewriter.operands, ..self.tables });
        Ok(Program { environment, tables, tags: self.tags, secrets: rewriter.secrets })
    }
}

#[derive(Default)]
struct Output {
    sink: Sink,
    value: Value,
}

/// One run's context, and `__run` within it.
struct Run {
    scope: Scope,
    tables: Arc<Tables>,
    output: Mutex<Output>,
}

impl Run {
    fn output(&self) -> MutexGuard<'_, Output> {
        self.output.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Run")
    }
}

impl Object for Run {
    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        if name == "__run" {
            return Some(Value::from_dyn_object(self.clone()));
        }
        Some(match self.tables.operands.get(name.strip_prefix("__")?.parse::<usize>().ok()?)? {
            Operand::Constant(value) => value.clone(),
            Operand::Path(path, form) => match path.find(&self.scope) {
                Ok(found) => found.into_value(*form),
                Err(error) => minijinja::Error::from(error).into(),
            },
        })
    }

    fn call_method(self: &Arc<Self>, state: &mut State<'_, '_>, method: &str, arguments: &[Value]) -> Outcome {
        let position = || arguments[0].as_usize().unwrap_or_default();
        let mut output = self.output();
        match (method, arguments) {
            ("text", _) => output.sink.literal(&self.tables.texts[position()]),
            ("print", [_, value]) => output.sink.value(Datum::of(value), self.tables.escapes[position()])?,
            ("quote", _) => return Ok(self.tables.texts[position()].as_str().into()),
            ("give", [value]) => output.value = value.clone(),
            _ => state.consume_fuel(FULL_TANK - FUEL_FOR_ANY_MESSAGE - FUEL_PER_BYTE * self.scope.size() as u64)?,
        }
        check_size(output.sink.len())?;
        Ok(Value::UNDEFINED)
    }
}
