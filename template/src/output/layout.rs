//! Deciding at load what kind of text a template makes, and the escape of each placeholder.

use pipe_api::config::Place;

use super::context::{Context, Quote, UrlPart};
use super::outline::{Arms, Outline};
use super::{Escape, Sink};
use crate::error::Tag;
use crate::json::{self, text};
use crate::syntax::{Block, Flow, Node};
use crate::{CompileError, RenderError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Html,
    Xml,
    Form,
    Url,
    Header,
    Path,
    Subject,
    Topic,
}

impl Format {
    fn of_content_type(content_type: &str) -> Self {
        let essence = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        match essence.rsplit(['/', '+']).next() {
            Some("json") => Self::Json,
            Some("html") => Self::Html,
            Some("xml") => Self::Xml,
            Some("x-www-form-urlencoded") => Self::Form,
            _ => Self::Text,
        }
    }
}

pub struct Layout {
    pub format: Format,
    /// The output is one value and nothing else.
    pub is_lone: bool,
    /// The JSON could not be shown valid at load.
    revalidates: bool,
    allow_hosts: Vec<String>,
    sets_host: bool,
    stands_in: bool,
    /// Where the text starts in its file.
    first_line: usize,
}

impl Layout {
    /// Gives each placeholder its escape, and makes constants literal text.
    pub fn plan(nodes: &mut [Node], place: &Place, stands_in: bool, first_line: usize) -> Result<Self, CompileError> {
        let (format, allow_hosts) = match place {
            Place::Body { content_type: Some(content_type) } => (Format::of_content_type(content_type), &[][..]),
            Place::Body { content_type: None } if looks_like_json(nodes) => (Format::Json, &[][..]),
            // With no `content_type` to say otherwise, `[warn {{ x }}]` must be able to be text.
            Place::Value if looks_like_json(nodes) && !is_bracketed_prose(nodes) => (Format::Json, &[][..]),
            Place::Body { .. } | Place::Value => (Format::Text, &[][..]),
            Place::Url { allow_hosts } => (Format::Url, &allow_hosts[..]),
            Place::Header => (Format::Header, &[][..]),
            Place::Path => (Format::Path, &[][..]),
            Place::Subject => (Format::Subject, &[][..]),
            Place::Topic => (Format::Topic, &[][..]),
        };
        let has_own_value = matches!(place, Place::Body { .. } | Place::Value);
        if !has_own_value && let Some(Node::Text(last)) = nodes.last_mut() {
            last.truncate(last.trim_end_matches(['\r', '\n']).len());
        }
        let allow_hosts = allow_hosts.iter().map(|host| host.to_ascii_lowercase()).collect();
        let is_lone = has_own_value && most_values(nodes) == 1;
        let mut layout =
            Self { format, is_lone, revalidates: false, allow_hosts, sets_host: false, stands_in, first_line };
        layout.walk(nodes, &mut Context::default(), Quote::Outside)?;
        if format == Format::Json {
            layout.check_skeleton(nodes)?;
        }
        Ok(layout)
    }

    /// Checks what only the finished output can show.
    #[inline]
    pub fn check(&self, sink: &Sink) -> Result<(), RenderError> {
        let checked = match self.format {
            Format::Json if self.revalidates => json::validate_bare(sink.body.as_deref().unwrap_or(&sink.out))
                .map_err(|fault| RenderError::new(format!("the result is not valid JSON: {fault}"))),
            Format::Url if self.sets_host => sink.check_host(&self.allow_hosts).and_then(|()| sink.check_segments()),
            Format::Url => sink.check_segments(),
            Format::Header if memchr::memchr2(b'\r', b'\n', &sink.out).is_some() => {
                Err(RenderError::new("a header cannot hold a line break"))
            }
            _ => Ok(()),
        };
        checked.map_err(|error| self.blame(error))
    }

    pub fn blame(&self, error: impl std::fmt::Display) -> RenderError {
        RenderError::new(format!("{error}, in the template on line {}", self.first_line))
    }

    fn walk(&mut self, nodes: &mut [Node], context: &mut Context, at_loop: Quote) -> Result<(), CompileError> {
        for node in nodes {
            match node {
                Node::Text(text) if self.is_lone => text.clear(),
                Node::Text(text) => context.pass(text),
                Node::Constant(constant) => {
                    if self.format == Format::Json && context.quote != Quote::Outside {
                        *constant = text::escaped(constant);
                    }
                    context.pass(constant);
                    *node = Node::Text(std::mem::take(constant));
                }
                Node::Print(print) => print.escape = self.escape(context).map_err(|error| error.at(&print.tag))?,
                Node::Statement(_) => {}
                Node::Jump(jump) => self.check_quote(context.quote, at_loop, &jump.tag)?,
                Node::Block(block) if block.flow == Flow::Capture => {}
                Node::Block(block) => self.walk_block(block, context, at_loop)?,
            }
        }
        Ok(())
    }

    fn walk_block(&mut self, block: &mut Block, context: &mut Context, at_loop: Quote) -> Result<(), CompileError> {
        let start = *context;
        let mut earliest = if block.flow == Flow::Branch { UrlPart::Rest } else { start.url };
        for (position, (opening, nodes)) in block.arms.iter_mut().enumerate() {
            let mut end = start;
            self.walk(nodes, &mut end, if block.flow == Flow::Loop && position == 0 { start.quote } else { at_loop })?;
            self.check_quote(end.quote, start.quote, &opening.tag)?;
            earliest = earliest.min(end.url);
        }
        context.url = earliest;
        Ok(())
    }

    fn check_quote(&self, end: Quote, start: Quote, tag: &Tag) -> Result<(), CompileError> {
        if self.format == Format::Json && end != start {
            let error = CompileError::new("this block opens or closes a JSON string that goes on outside it");
            return Err(error.help("put both quotes inside the block, or both outside").at(tag));
        }
        Ok(())
    }

    fn escape(&mut self, context: &mut Context) -> Result<Escape, CompileError> {
        Ok(match self.format {
            format if self.is_lone => Escape::Lone(format),
            Format::Json => match context.quote {
                Quote::Outside => Escape::JsonValue,
                Quote::Inside => Escape::JsonString,
                Quote::AfterBackslash => {
                    let error = CompileError::new("in a JSON string, a placeholder cannot follow a backslash");
                    return Err(error.help(r"write `\\` for a backslash"));
                }
            },
            Format::Url => self.escape_in_url(context)?,
            Format::Text => Escape::Text,
            Format::Html => Escape::Html,
            Format::Xml => Escape::Xml,
            Format::Form => Escape::Form,
            Format::Header => Escape::Header,
            Format::Path => Escape::Path,
            Format::Subject => Escape::Subject,
            Format::Topic => Escape::Topic,
        })
    }

    fn escape_in_url(&mut self, context: &mut Context) -> Result<Escape, CompileError> {
        let part = context.url;
        context.url = if part == UrlPart::Start { UrlPart::Host } else { part.after(b'x') };
        if part >= UrlPart::Root || (self.stands_in && self.allow_hosts.is_empty()) {
            return Ok(Escape::Url);
        }
        if self.allow_hosts.is_empty() {
            let error = CompileError::new("this placeholder could set the URL's host");
            return Err(error.help("put a `/` between the host and it, or list the hosts in `allow_hosts`"));
        }
        self.sets_host = true;
        // A value that opens the URL is a URL itself.
        Ok(if part == UrlPart::Start { Escape::Header } else { Escape::UrlHost })
    }

    fn check_skeleton(&mut self, nodes: &[Node]) -> Result<(), CompileError> {
        self.revalidates = true;
        if self.stands_in || nodes.iter().any(|node| matches!(node, Node::Block(block) if block.flow != Flow::Capture))
        {
            return Ok(());
        }
        // Where `null` can stand, any value can.
        self.revalidates = json::validate_bare(Outline::of(nodes, Arms::All, "null").text.as_bytes()).is_err();
        let Some(fault) = Outline::fault(nodes) else { return Ok(()) };
        let help = "mend it, or set `content_type = \"text/plain\"` if it is not meant to be JSON";
        Err(CompileError {
            line: 1,
            ..CompileError::new(format!("the template cannot give valid JSON: {fault}")).help(help)
        })
    }
}

/// The most values that one run can print; literal text counts as many.
fn most_values(nodes: &[Node]) -> usize {
    const MANY: usize = 2;
    let count = |node: &Node| match node {
        Node::Text(text) if text.trim_ascii().is_empty() => 0,
        Node::Text(_) | Node::Constant(_) => MANY,
        Node::Print(_) => 1,
        Node::Statement(_) | Node::Jump(_) => 0,
        Node::Block(block) => {
            let most = block.arms.iter().map(|(_, nodes)| most_values(nodes)).max().unwrap_or(0);
            match block.flow {
                Flow::Branch => most,
                Flow::Loop => most * MANY,
                Flow::Capture => 0,
            }
        }
    };
    nodes.iter().map(count).sum::<usize>().min(MANY)
}

/// Alternatives that are each a whole object or list count too, or their values would go unescaped.
fn looks_like_json(nodes: &[Node]) -> bool {
    [Arms::All, Arms::First, Arms::Last].into_iter().any(|arms| Outline::of(nodes, arms, "").is_one_container())
}

fn is_bracketed_prose(nodes: &[Node]) -> bool {
    let has_source_quote = |node: &Node| matches!(node, Node::Text(text) if text.contains('"'));
    !nodes.iter().any(|node| has_source_quote(node) || matches!(node, Node::Block(_)))
        && Outline::fault(nodes).is_some()
}
