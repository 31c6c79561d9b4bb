use std::collections::HashSet;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use pipe_api::config::{Diagnostic, Findings, Span};
use walkdir::WalkDir;

/// The text of every configuration file; a [`Span`] points into one.
#[derive(Default)]
pub struct Sources(Vec<Source>);

struct Source {
    path: PathBuf,
    text: String,
    /// Where each line starts.
    lines: Vec<usize>,
}

impl Source {
    fn new(path: PathBuf, text: String) -> Self {
        let lines = [0].into_iter().chain(text.match_indices('\n').map(|(newline, _)| newline + 1)).collect();
        Self { path, text, lines }
    }

    /// The line that holds this byte, from 1.
    fn line(&self, offset: usize) -> usize {
        self.lines.partition_point(|&start| start <= offset)
    }
}

impl Sources {
    pub fn read(paths: &[PathBuf], findings: &mut Findings) -> Self {
        let mut sources = Vec::new();
        let mut seen = HashSet::new();
        for found in paths.iter().flat_map(|path| Self::find(path)) {
            let source = found.and_then(|path| match findings.read(&path) {
                Ok(text) => Ok(Source::new(path, text)),
                Err(error) => Err(format!("cannot read {}: {error}", path.display())),
            });
            match source {
                Ok(source) if seen.insert(source.path.canonicalize().ok()) => sources.push(source),
                Ok(_) => {}
                Err(error) => {
                    let help = "name a UTF-8 configuration file, or a folder that holds `*.hcl` files".to_owned();
                    findings.diagnostics.push(Diagnostic::error(None, error).help(help));
                }
            }
        }
        Self(sources)
    }

    /// The file itself, or every `*.hcl` below a folder. Hidden names are skipped, because a
    /// Kubernetes mount holds each file again under `..data`.
    pub fn find(path: &Path) -> Vec<Result<PathBuf, String>> {
        if !path.is_dir() {
            return vec![Ok(path.to_owned())];
        }
        let mut found: Vec<_> = WalkDir::new(path)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path()))
            .filter_map(|entry| match entry {
                Ok(entry) => (is_hcl(entry.path()) && entry.file_type().is_file()).then(|| Ok(entry.into_path())),
                // An editor's lock file is a hidden, dangling link.
                Err(error) if error.path().is_some_and(|path| is_hidden(path) || !(is_hcl(path) || path.is_dir())) => {
                    None
                }
                Err(error) => Some(Err(error.to_string())),
            })
            .collect();
        if found.is_empty() {
            found.push(Err(format!("there is no `*.hcl` file in {}", path.display())));
        }
        found
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|source| source.text.as_str())
    }

    pub fn text(&self, span: Span) -> &str {
        self.0.get(span.file).and_then(|source| source.text.get(span.start..span.end)).unwrap_or_default()
    }

    pub fn folder(&self, file: usize) -> &Path {
        self.0[file].path.parent().unwrap_or(Path::new(""))
    }

    /// The line on which `span` starts, from 1.
    pub fn line(&self, span: Span) -> usize {
        self.0.get(span.file).map_or(1, |source| source.line(span.start))
    }

    /// `file:line`.
    pub fn locate(&self, span: Span) -> String {
        format!("{}:{}", self.0.get(span.file).map_or(Path::new(""), |source| &source.path).display(), self.line(span))
    }

    pub fn render(&self, diagnostic: &Diagnostic, colour: bool) -> String {
        let level = if diagnostic.is_warning { Level::WARNING } else { Level::ERROR };
        let mut group = Group::with_title(level.primary_title(&diagnostic.message));
        if let Some(span) = diagnostic.span {
            let source @ Source { path, text, lines } = &self.0[span.file];
            let (start, end) = (text.floor_char_boundary(span.start), text.ceil_char_boundary(span.end));
            // The renderer reads all that it is given. An error at the end of the file is shown on the line before.
            let first_line = (source.line(start) - 1).max(1);
            let (from, to) = (lines[first_line - 1], lines.get(source.line(end)).copied().unwrap_or(text.len()));
            let excerpt = Snippet::source(&text[from..to]).line_start(first_line).path(path.to_string_lossy());
            let range = start - from..end - from;
            group = group.element(excerpt.annotation(AnnotationKind::Primary.span(range)));
        }
        if let Some(help) = &diagnostic.help {
            group = group.element(Level::HELP.message(help));
        }
        if colour { Renderer::styled() } else { Renderer::plain() }.render(&[group])
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn is_hcl(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "hcl")
}
