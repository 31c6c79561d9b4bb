use bytes::Bytes;
use pipe_api::config::Place;

use crate::error::Tag;
use crate::json::{Kind, text};
use crate::output::{Escape, Format, Layout, Purpose, Sink};
use crate::path::{Path, Variable};
use crate::syntax::{self, Node, Print, Rewriter};
use crate::vm::Program;
use crate::{CompileError, RenderError, Scope};

/// A template, compiled for the place that its result goes to.
pub struct Template {
    steps: Steps,
    layout: Layout,
    reads: Vec<Variable>,
    /// The room to start with, and how much more a long body may earn.
    room: (usize, usize),
}

enum Steps {
    /// Literals and bare paths, which need no interpreter.
    Direct(Vec<Step>),
    Program(Box<Program>),
}

enum Step {
    Text(String),
    Print(Path, Escape, Tag),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rendered {
    pub bytes: Bytes,
    /// It is valid JSON, to be sent as `application/json`.
    pub is_json: bool,
}

impl Template {
    pub(crate) fn compile(mut rewriter: Rewriter<'_>, place: &Place) -> Result<Self, CompileError> {
        let source = rewriter.source;
        let mut nodes = syntax::parse(&mut rewriter)?;
        let layout = Layout::plan(&mut nodes, place, source.stands_in, source.first_line)?;
        let reads = std::mem::take(&mut rewriter.reads);
        let steps = match nodes
            .iter()
            .filter(|node| !matches!(node, Node::Text(text) if text.is_empty()))
            .map(Step::of)
            .collect()
        {
            Some(steps) => Steps::Direct(steps),
            None => Steps::Program(Box::new(Program::template(nodes, rewriter)?)),
        };
        let room = match place {
            _ if layout.is_lone => (0, 0),
            Place::Body { .. } => (source.text.len(), 512),
            _ => (source.text.len(), 32),
        };
        Ok(Self { steps, layout, reads, room })
    }

    /// Renders a body.
    pub fn render(&self, scope: &Scope) -> Result<Rendered, RenderError> {
        let sink = self.run(scope, Purpose::Bytes)?;
        let is_json = self.layout.format == Format::Json || matches!(sink.lone, Some(Kind::Object | Kind::List));
        Ok(Rendered { bytes: sink.into_bytes(), is_json })
    }

    /// Renders a URL, header, path, subject or topic.
    pub fn render_text(&self, scope: &Scope) -> Result<String, RenderError> {
        self.text_of(self.run(scope, Purpose::Bytes)?)
    }

    /// Renders a key, which is `None` when a lone placeholder gives null.
    pub fn render_key(&self, scope: &Scope) -> Result<Option<Bytes>, RenderError> {
        let sink = self.run(scope, Purpose::Bytes)?;
        Ok((sink.lone != Some(Kind::Null)).then(|| sink.into_bytes()))
    }

    /// Renders one JSON value: a lone placeholder keeps its type, and plain text becomes a string.
    pub fn render_json(&self, scope: &Scope) -> Result<Bytes, RenderError> {
        let sink = self.run(scope, Purpose::Json)?;
        if self.layout.format == Format::Json || sink.lone.is_some() {
            return Ok(sink.into_bytes());
        }
        let mut json = Vec::with_capacity(sink.len() + 8);
        text::quote(&self.text_of(sink)?, &mut json);
        Ok(json.into())
    }

    /// Whether it reads a variable, such as `JSON`. `Original.JSON` counts only as `Original`.
    pub fn reads(&self, variable: &str) -> bool {
        Variable::named(variable, Variable::ALL).is_some_and(|variable| self.reads.contains(&variable))
    }

    fn text_of(&self, sink: Sink) -> Result<String, RenderError> {
        String::from_utf8(sink.into_vec())
            .map_err(|_| self.layout.blame("the result is not UTF-8 text (`base64encode` can carry bytes)"))
    }

    #[inline]
    fn run(&self, scope: &Scope, purpose: Purpose) -> Result<Sink, RenderError> {
        let mut sink = Sink::new(purpose, self.room.0 + self.room.1.min(scope.body().len()));
        match &self.steps {
            Steps::Direct(steps) => steps.iter().try_for_each(|step| step.run(scope, &mut sink))?,
            Steps::Program(program) => sink = program.render(scope, sink)?,
        }
        self.layout.check(&sink).map(|()| sink)
    }
}

impl Step {
    fn of(node: &Node) -> Option<Self> {
        match node {
            Node::Text(text) => Some(Self::Text(text.clone())),
            Node::Print(Print { path: Some(path), escape, tag, .. }) => {
                Some(Self::Print(path.clone(), *escape, tag.clone()))
            }
            _ => None,
        }
    }

    #[inline]
    fn run(&self, scope: &Scope, sink: &mut Sink) -> Result<(), RenderError> {
        match self {
            Self::Text(text) => sink.literal(text),
            Self::Print(path, escape, tag) => {
                let printed = path.find(scope).and_then(|found| sink.value(found.datum(), *escape));
                printed.map_err(|error| error.at(tag))?;
            }
        }
        Ok(())
    }
}
