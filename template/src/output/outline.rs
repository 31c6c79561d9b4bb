//! A template's literal text, read as JSON at load.

use super::context::Quote;
use crate::json::{self, Fault, text};
use crate::syntax::{Flow, Node};

/// Which of a block's alternatives are read.
#[derive(Clone, Copy)]
pub enum Arms {
    All,
    First,
    Last,
}

#[derive(Default)]
pub struct Outline {
    pub text: String,
    quote: Quote,
}

impl Outline {
    /// The text with `value` for each placeholder outside quotes.
    pub fn of(nodes: &[Node], arms: Arms, value: &str) -> Self {
        let mut outline = Self::default();
        outline.add(nodes, arms, value);
        outline
    }

    fn add(&mut self, nodes: &[Node], arms: Arms, value: &str) {
        for (position, node) in nodes.iter().enumerate() {
            let is_key =
                || matches!(nodes.get(position + 1), Some(Node::Text(next)) if next.trim_start().starts_with(':'));
            match (node, self.quote) {
                (Node::Text(text), _) | (Node::Constant(text), Quote::Outside) => self.push(text),
                (Node::Constant(constant), _) => self.push(&text::escaped(constant)),
                (Node::Print(_), Quote::Outside) => self.push(if value == "1" && is_key() { "\"\"" } else { value }),
                (Node::Print(_), _) => self.push("x"),
                (Node::Block(block), _) if block.flow != Flow::Capture => {
                    let chosen = match arms {
                        Arms::All => &block.arms[..],
                        Arms::First => &block.arms[..1],
                        Arms::Last => &block.arms[block.arms.len() - 1..],
                    };
                    chosen.iter().for_each(|(_, nodes)| self.add(nodes, arms, value));
                }
                _ => {}
            }
        }
    }

    fn push(&mut self, text: &str) {
        self.text.push_str(text);
        self.quote = text.bytes().fold(self.quote, Quote::after);
    }

    /// Whether it opens an object or list that closes at its last character.
    pub fn is_one_container(&self) -> bool {
        let text = self.text.trim_ascii();
        let (mut quote, mut depth) = (Quote::Outside, 0);
        let closes = |byte| {
            match (quote, byte) {
                (Quote::Outside, b'{' | b'[') => depth += 1,
                (Quote::Outside, b'}' | b']') => depth -= 1,
                _ => {}
            }
            quote = quote.after(byte);
            depth == 0
        };
        text.starts_with(['{', '[']) && text.bytes().position(closes) == Some(text.len() - 1)
    }

    /// Why no values can make this template, which has no blocks, valid JSON.
    pub fn fault(nodes: &[Node]) -> Option<String> {
        // A digit also fits where a placeholder is part of a number.
        let text = Self::of(nodes, Arms::All, "1").text;
        Some(match json::validate_bare(text.as_bytes()).err()? {
            Fault::Unexpected { offset } => {
                let line = text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
                format!("unexpected character on its line {line}")
            }
            fault => fault.to_string(),
        })
    }
}
