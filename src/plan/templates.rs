use pipe_api::config::{Diagnostic, Fields, Part, Place, Span, Spanned, Text, literal_pieces};
use pipe_template::{CompileError, Compiler, Condition, Expr, Pointer, Site, Template};

use crate::config::Sources;

/// Beside a placeholder, shorter text is a prefix such as `Bearer ` or `order-`.
const SHORTEST_SECRET_PIECE: usize = 12;

/// Compiles a block's template text, and reports errors at their place in the file.
#[derive(Clone)]
pub(super) struct Templates<'a> {
    compiler: &'a Compiler,
    pub sources: &'a Sources,
    /// What the text may read.
    pub site: Site,
}

/// Template text, from the configuration or from the file that `template_file` names.
#[derive(Clone)]
pub(super) struct Written {
    pub text: Spanned<Text>,
    pub is_file: bool,
}

impl<'a> Templates<'a> {
    pub fn new(compiler: &'a Compiler, sources: &'a Sources) -> Self {
        Self { compiler, sources, site: Site { has_error: true, ..Site::default() } }
    }

    pub fn template(&self, fields: &mut Fields<'_>, text: &Spanned<Text>, place: &Place) -> Option<Template> {
        self.compile(fields, text.span, |site| self.compiler.template(&text.value, place, site))
    }

    pub fn body(&self, fields: &mut Fields<'_>, written: &Written, content_type: Option<String>) -> Option<Template> {
        let place = Place::Body { content_type };
        if !written.is_file {
            return self.template(fields, &written.text, &place);
        }
        let compiled =
            self.compiler.template(&written.text.value, &place, &Site { first_line: 1, ..self.site.clone() });
        let report = |error: CompileError| {
            let message = format!("line {} of this file: {}", error.line, error.message);
            fields.report(Diagnostic::error(written.text.span, message).help(error.help));
        };
        compiled.map_err(report).ok()
    }

    pub fn condition(&self, fields: &mut Fields<'_>, text: &Spanned<Text>) -> Option<Condition> {
        self.compile(fields, text.span, |site| self.compiler.condition(&text.value, site))
    }

    pub fn expr(&self, fields: &mut Fields<'_>, text: &Spanned<Text>) -> Option<Expr> {
        self.compile(fields, text.span, |site| self.compiler.expr(&text.value, site))
    }

    /// Compiles a `headers` map, whose values count as secrets.
    pub fn headers(
        &self,
        fields: &mut Fields<'_>,
        headers: &[(Spanned<String>, Spanned<Text>)],
    ) -> Vec<(String, Template)> {
        let compile = |(name, text): &(Spanned<String>, Spanned<Text>)| {
            if name.value.is_empty()
                || name.value.contains(|character: char| character.is_control() || character == ':')
            {
                fields.report(Diagnostic::error(
                    name.span,
                    "a header's name may not be empty, or hold a colon or a control character",
                ));
            }
            mask_header(fields, &name.value, &text.value);
            Some((name.value.clone(), self.template(fields, text, &Place::Header)?))
        };
        headers.iter().filter_map(compile).collect()
    }

    fn compile<T>(
        &self,
        fields: &mut Fields<'_>,
        span: Span,
        compile: impl FnOnce(&Site) -> Result<T, CompileError>,
    ) -> Option<T> {
        let is_heredoc = self.sources.text(span).starts_with("<<");
        let site = Site { first_line: self.sources.line(span) + usize::from(is_heredoc), ..self.site.clone() };
        let report = |error: CompileError| {
            let skipped_lines = error.line.saturating_sub(1) + usize::from(is_heredoc);
            let span = self.narrow(span, skipped_lines, error.snippet.as_deref());
            fields.report(Diagnostic::error(span, error.message).help(error.help));
        };
        compile(&site).map_err(report).ok()
    }

    /// Finds `snippet`, or else its line, within the template's source.
    fn narrow(&self, span: Span, skipped_lines: usize, snippet: Option<&str>) -> Span {
        let source = self.sources.text(span);
        let skipped: usize = source.split_inclusive('\n').take(skipped_lines).map(str::len).sum();
        let from = if skipped < source.len() { skipped } else { 0 };
        let line = source[from..].lines().next().unwrap_or_default().trim();
        let snippet = snippet.filter(|snippet| !snippet.is_empty()).unwrap_or(line);
        let spellings = [snippet.to_owned(), snippet.replace('"', "\\\""), line.to_owned()];
        let found = spellings.iter().find_map(|spelling| Some((source[from..].find(spelling)?, spelling.len())));
        found.map_or(span, |(at, length)| Span {
            start: span.start + from + at,
            end: span.start + from + at + length,
            ..span
        })
    }
}

fn mask_header(fields: &mut Fields<'_>, name: &str, value: &Text) {
    if ["accept", "content-type", "user-agent"].iter().any(|plain| name.eq_ignore_ascii_case(plain)) {
        return;
    }
    let constants =
        value.parts.iter().filter(|part| matches!(part, Part::Constant(_))).map(|part| part.as_str().to_owned());
    let whole = value.expose();
    let is_secret = |piece: &&str| !value.has_placeholders() || piece.len() >= SHORTEST_SECRET_PIECE;
    for secret in constants.chain(literal_pieces(&whole).filter(is_secret).map(str::to_owned)) {
        fields.mask(&secret);
        // A destination may echo the token without its `Bearer`.
        fields.mask(secret.rsplit(' ').next().unwrap_or_default());
    }
}

pub(super) fn pointer(fields: &mut Fields<'_>, text: &Spanned<String>) -> Option<Pointer> {
    Pointer::parse(&text.value).map_err(|message| fields.report(Diagnostic::error(text.span, message))).ok()
}
