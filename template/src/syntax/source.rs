//! The text to parse. A name stands in for each constant, so that no parser ever sees one.

use std::ops::Range;
use std::sync::LazyLock;

use pipe_api::config::{Part, Text};
use regex::{Captures, Regex};

use super::Node;
use crate::error::Tag;
use crate::{CompileError, Site};

static STAND_IN: LazyLock<Regex> = LazyLock::new(|| Regex::new("__constant_([0-9]+)__").expect("a valid pattern"));

pub struct Source {
    pub text: String,
    pub stands_in: bool,
    pub first_line: usize,
    constants: Vec<String>,
    line_ends: Vec<usize>,
}

impl Source {
    pub fn new(whole: &Text, site: &Site) -> Self {
        let (mut text, mut constants) = (String::new(), Vec::new());
        for part in &whole.parts {
            match part {
                Part::Source(source) if text.is_empty() => text.push_str(source.trim_start_matches('\u{feff}')),
                Part::Source(source) => text.push_str(source),
                Part::Constant(constant) => {
                    text.push_str(&format!("__constant_{}__", constants.len()));
                    constants.push(constant.clone());
                }
            }
        }
        let line_ends = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
        Self { text, stands_in: whole.stands_in, first_line: site.first_line.max(1), constants, line_ends }
    }

    pub fn tag(&self, range: Range<usize>) -> Tag {
        let line = self.line_ends.partition_point(|end| *end < range.start) + 1;
        let written = self.masked(self.text.get(range).unwrap_or_default());
        Tag { written, line, file_line: self.first_line + line - 1 }
    }

    pub fn whole(&self) -> Tag {
        self.tag(self.text.len() - self.text.trim_start().len()..self.text.trim_end().len())
    }

    /// From `start` to the end of its line, for a tag that is never closed.
    pub fn rest_of_line(&self, start: usize) -> Range<usize> {
        start..self.line_ends.iter().copied().find(|end| *end > start).unwrap_or(self.text.len())
    }

    pub fn syntax_error(&self, error: &minijinja::Error) -> CompileError {
        CompileError::new(self.masked(error.detail().unwrap_or("bad syntax")))
    }

    /// Splits literal text at its constants.
    pub fn literal(&self, text: &str, nodes: &mut Vec<Node>) {
        let mut done = 0;
        for found in STAND_IN.captures_iter(text) {
            if let Some(constant) = self.constant(&found) {
                let range = found.get_match().range();
                nodes.extend([Node::Text(text[done..range.start].into()), Node::Constant(constant.into())]);
                done = range.end;
            }
        }
        nodes.push(Node::Text(text[done..].into()));
    }

    pub fn holds_constant(&self, text: &str) -> bool {
        STAND_IN.captures_iter(text).any(|found| self.constant(&found).is_some())
    }

    pub fn resolved(&self, text: &str) -> String {
        STAND_IN.replace_all(text, |found: &Captures<'_>| self.constant(found).unwrap_or(&found[0]).to_owned()).into()
    }

    pub fn masked(&self, text: &str) -> String {
        STAND_IN.replace_all(text, "***").into()
    }

    /// The constants that `text` holds.
    pub fn constants_in<'a>(&'a self, text: &'a str) -> impl Iterator<Item = &'a str> {
        STAND_IN.captures_iter(text).filter_map(|found| self.constant(&found))
    }

    fn constant(&self, found: &Captures<'_>) -> Option<&str> {
        self.constants.get(found[1].parse::<usize>().ok()?).map(String::as_str)
    }
}
