//! HCL files to evaluated blocks with source spans, and the rendering of what is wrong with them.

mod evaluate;
mod functions;
mod json;
mod operators;
mod parse;
mod sources;

use std::path::PathBuf;

use pipe_api::config::{Block, Findings, did_you_mean};

pub use json::value_template;
pub use sources::Sources;

/// The top-level blocks of a configuration, less `locals`.
pub struct Document {
    pub sources: Sources,
    pub blocks: Vec<Block>,
    /// Every file parsed, so a name that is not found is really missing.
    pub is_whole: bool,
}

/// Advice for an unknown name. Only the first errors get it, since each compares the name with all others.
pub fn suggest<'a>(findings: &Findings, unknown: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    const MOST_ADVISED: usize = 50;
    if findings.diagnostics.len() >= MOST_ADVISED {
        return None;
    }
    let mut known = Vec::from_iter(known);
    known.sort_unstable();
    did_you_mean(unknown, known)
}

pub fn read(paths: &[PathBuf], findings: &mut Findings) -> Document {
    let sources = Sources::read(paths, findings);
    let bodies: Vec<_> = sources
        .texts()
        .enumerate()
        .filter_map(|(file, text)| match parse::parse(file, text) {
            Ok(body) => Some((file, body)),
            Err(error) => {
                findings.diagnostics.push(error);
                None
            }
        })
        .collect();
    let is_whole = findings.diagnostics.is_empty();
    let blocks = evaluate::evaluate(&bodies, &sources, is_whole, findings);
    Document { sources, blocks, is_whole }
}
