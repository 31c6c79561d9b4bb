use std::fmt::Display;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};

use super::{
    Attribute, Block, Decode, Diagnostic, Node, Place, Span, Spanned, TemplateField, Templated, Text, Value,
    did_you_mean, literal_pieces,
};

/// What decoding has found, over all blocks.
#[derive(Debug, Default)]
pub struct Findings {
    /// Let a missing secret file pass.
    pub allow_unset: bool,
    pub diagnostics: Vec<Diagnostic>,
    /// Text to mask.
    pub secrets: Vec<String>,
    /// What `env` and `file` gave, which no diagnostic may quote.
    pub given: Vec<String>,
    /// The files read, each with a hash of what it held.
    pub files: Vec<(PathBuf, u64)>,
    /// The current output's fields that have placeholders.
    pub templates: Vec<TemplateField>,
}

impl Findings {
    /// Reads a text file that the configuration depends on, less any byte-order mark.
    pub fn read(&mut self, path: &Path) -> std::io::Result<String> {
        let text = std::fs::read_to_string(path);
        let hash = text.as_ref().map_or(0, |text| xxhash_rust::xxh3::xxh3_64(text.as_bytes()));
        self.files.push((path.to_owned(), hash));
        Ok(text?.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
    }
}

/// A field or a nested block, as the reference pages show it.
#[derive(Clone, Debug)]
pub struct Declaration {
    pub name: &'static str,
    pub type_name: String,
    pub default: Option<String>,
    pub required: bool,
    pub help: &'static str,
    /// A nested block's own fields.
    pub nested: Option<Vec<Declaration>>,
}

/// One block being decoded. Each call declares a field, with its type, default and help, and
/// returns its value; after an error it returns a placeholder, so that all errors are found at once.
///
/// Declare every field whatever the others hold: what is not declared is reported as unknown.
pub struct Fields<'a> {
    block: &'a Block,
    folder: &'a Path,
    findings: &'a mut Findings,
    declared: Vec<Declaration>,
    /// Fields about which enough has been said.
    failed: Vec<&'static str>,
    describing: bool,
    /// How many files had been read before this block.
    files_before: usize,
}

/// Whether a nested block has a label, with an example of one.
#[derive(Clone, Copy)]
pub enum Label<'a> {
    None,
    Optional(&'a str),
    Required(&'a str),
}

impl<'a> Fields<'a> {
    fn new(block: &'a Block, folder: &'a Path, findings: &'a mut Findings, describing: bool) -> Self {
        let files_before = findings.files.len();
        Self { block, folder, findings, declared: Vec::new(), failed: Vec::new(), describing, files_before }
    }

    /// Decodes `block`, which is in a file in `folder`, and reports what `decode` did not declare.
    pub fn decode<T>(
        block: &Block,
        folder: &Path,
        findings: &mut Findings,
        decode: impl FnOnce(&mut Fields<'_>) -> T,
    ) -> T {
        let mut fields = Fields::new(block, folder, findings, false);
        let decoded = decode(&mut fields);
        fields.report_undeclared();
        decoded
    }

    /// What `decode` declares, nested blocks included.
    pub fn describe<T>(decode: impl FnOnce(&mut Fields<'_>) -> T) -> Vec<Declaration> {
        let (block, folder, findings) = (&Block::default(), Path::new(""), &mut Findings::default());
        let mut fields = Fields::new(block, folder, findings, true);
        decode(&mut fields);
        fields.declared
    }

    pub fn optional<T: Decode>(&mut self, name: &'static str, help: &'static str) -> Option<T> {
        self.declared.push(Declaration {
            name,
            type_name: T::type_name(),
            default: None,
            required: false,
            help,
            nested: None,
        });
        let node = &self.attribute(name)?.node;
        T::decode(node, self).map_err(|expected| self.invalid(name, format!("bad `{name}`: {expected}"))).ok()
    }

    pub fn required<T: Decode + Default>(&mut self, name: &'static str, help: &'static str) -> T {
        let value = self.optional(name, help);
        self.amend(|declaration| declaration.required = true);
        if !self.has(name) {
            let message = format!("this `{}` block needs `{name}`", self.block.kind.value);
            self.report(Diagnostic::error(self.block.header(), message).help(format!("add `{name} = ...`. {help}")));
            self.failed.push(name);
        }
        value.unwrap_or_default()
    }

    /// `default` is written as a user would write it: `"30s"`, `"true"`.
    pub fn defaulted<T: Decode + Default>(
        &mut self,
        name: &'static str,
        default: impl Display,
        help: &'static str,
    ) -> T {
        let value = self.optional(name, help);
        self.amend(|declaration| declaration.default = Some(default.to_string()));
        let default = Node { value: Value::Text(Text::source(default.to_string())), span: self.block.header() };
        value.or_else(|| T::decode(&default, self).ok()).unwrap_or_default()
    }

    /// Like [`Self::defaulted`], for a count, size or duration that cannot be zero.
    pub fn positive<T: Decode + Default + PartialEq>(
        &mut self,
        name: &'static str,
        default: impl Display,
        help: &'static str,
    ) -> T {
        let value = self.defaulted(name, default, help);
        if value == T::default() {
            self.invalid(name, format!("`{name}` must be more than zero"));
        }
        value
    }

    /// One of a few words, in any case; the first is the default.
    pub fn choice<T: Copy>(&mut self, name: &'static str, choices: &[(&'static str, T)], help: &'static str) -> T {
        let word: String = self.defaulted(name, choices[0].0, help);
        self.amend(|declaration| declaration.type_name = alternatives(choices));
        if self.has(name) && !self.is_excused(name) {
            return self.choose(name, &word, self.span_of(name), choices);
        }
        choices[0].1
    }

    /// A nested block that may appear once.
    pub fn block<T>(
        &mut self,
        name: &'static str,
        help: &'static str,
        mut decode: impl FnMut(&mut Fields<'_>) -> T,
    ) -> Option<T> {
        self.refuse_repeats(name);
        self.blocks(name, help, &mut decode).into_iter().next()
    }

    /// A nested block that may appear any number of times.
    pub fn blocks<T>(
        &mut self,
        name: &'static str,
        help: &'static str,
        decode: impl FnMut(&mut Fields<'_>) -> T,
    ) -> Vec<T> {
        self.labelled_blocks(name, Label::None, help, decode)
    }

    /// A nested block that may appear once, with one of a few words as its label.
    pub fn block_of_kind<K: Copy, T>(
        &mut self,
        name: &'static str,
        kinds: &[(&'static str, K)],
        help: &'static str,
        mut decode: impl FnMut(K, &mut Fields<'_>) -> T,
    ) -> Option<T> {
        self.refuse_repeats(name);
        let decode_kind = |fields: &mut Fields<'_>| {
            let kind = match fields.block.labels.first() {
                Some(label) => fields.choose(name, &label.value, label.span, kinds),
                None => kinds[0].1,
            };
            decode(kind, fields)
        };
        let decoded = self.labelled_blocks(name, Label::Required(kinds[0].0), help, decode_kind).into_iter().next();
        self.amend(|declaration| declaration.type_name = format!("block labelled {}", alternatives(kinds)));
        decoded
    }

    pub fn labelled_blocks<T>(
        &mut self,
        name: &'static str,
        label: Label<'_>,
        help: &'static str,
        mut decode: impl FnMut(&mut Fields<'_>) -> T,
    ) -> Vec<T> {
        let nested = Some(if self.describing { Self::describe(&mut decode) } else { Vec::new() });
        let type_name = if let Label::Required(_) = label { "labelled block" } else { "block" }.into();
        self.declared.push(Declaration { name, type_name, default: None, required: false, help, nested });
        let decode_block = |block: &Block| {
            let (allowed, count, label) = match label {
                Label::None => (0..=0, "no", String::new()),
                Label::Optional(example) => (0..=1, "at most one", format!(" \"{example}\"")),
                Label::Required(example) => (1..=1, "one", format!(" \"{example}\"")),
            };
            if !allowed.contains(&block.labels.len()) {
                let error = Diagnostic::error(block.header(), format!("`{name}` takes {count} label"));
                self.findings.diagnostics.push(error.help(format!("write `{name}{label} {{ ... }}`")));
            }
            Self::decode(block, self.folder, self.findings, &mut decode)
        };
        self.block.blocks.iter().filter(|block| block.kind.value == name).map(decode_block).collect()
    }

    /// Has the engine render `text` for each request. Errors in it are shown at the field `name`.
    pub fn templated(&mut self, name: &'static str, text: Text, place: Place) -> Templated {
        if !text.has_placeholders() {
            return Templated::Constant(text.expose());
        }
        let index = self.findings.templates.len();
        self.findings.templates.push(TemplateField { name, text: text.clone(), place, span: self.span_of(name) });
        Templated::Rendered { index, text }
    }

    /// Reports the field or nested block `name`, unless it has been already or its value is not known.
    /// The message gives the cause and the remedy, and never quotes a value.
    pub fn invalid(&mut self, name: &'static str, message: impl Display) {
        if !self.is_excused(name) {
            self.report(Diagnostic::error(self.span_of(name), message));
        }
        self.failed.push(name);
    }

    pub fn report(&mut self, diagnostic: Diagnostic) {
        self.findings.diagnostics.push(diagnostic);
    }

    /// Whether the block has this field or nested block.
    pub fn has(&self, name: &str) -> bool {
        self.attribute(name).is_some() || self.nested(name).next().is_some()
    }

    /// The labels of the nested blocks called `name`.
    pub fn labels_of(&self, name: &str) -> impl Iterator<Item = &'a Spanned<String>> {
        self.nested(name).flat_map(|block| &block.labels)
    }

    /// Hides `secret` wherever the gateway would show it.
    pub fn mask(&mut self, secret: &str) {
        self.findings.secrets.push(secret.to_owned());
    }

    /// Masks the user info and query of a URL.
    pub fn mask_url(&mut self, url: &str) {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let address = address.split_once("://").map_or(address, |(_, rest)| rest);
        let user_info = address.rsplit_once('@').map_or("", |(user_info, _)| user_info);
        let password = user_info.split_once(':').map(|(_, password)| password);
        let values = query.split('&').filter_map(|pair| pair.split_once('=')).map(|(_, value)| value);
        let secrets = [user_info, query].into_iter().chain(password).chain(values);
        secrets.flat_map(literal_pieces).for_each(|secret| self.mask(secret));
    }

    /// Reads a file that `--watch` follows and that `--allow-unset` lets be missing.
    pub fn read_secret_file(&mut self, path: &str, span: Span) -> Result<String, String> {
        let text = self.findings.read(&self.folder.join(path));
        if text.is_err() && self.findings.allow_unset {
            let is_at_span = |name: &&'static str| self.attribute(name).is_some_and(|field| field.node.span == span);
            let excused = self.declared.iter().map(|declaration| declaration.name).find(is_at_span);
            self.failed.extend(excused);
        }
        text.map_err(|error| format!("cannot read the file: {error}"))
    }

    /// The folder of the file that holds this block.
    pub fn folder(&self) -> &'a Path {
        self.folder
    }

    /// The block's last label, which is its name.
    pub fn name(&self) -> &'a str {
        self.block.labels.last().map_or("", |label| &label.value)
    }

    /// A hash of what the block says, wherever it stands, and of the files that it has read so far.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
        self.block.hash(&mut hasher);
        self.findings.files[self.files_before..].iter().for_each(|(_, contents)| contents.hash(&mut hasher));
        hasher.finish()
    }

    /// A hash of one field's value; 0 when it is not set.
    pub fn fingerprint_of(&self, name: &str) -> u64 {
        let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
        self.attribute(name).map_or(0, |attribute| {
            attribute.node.hash(&mut hasher);
            hasher.finish()
        })
    }

    /// The block's first line.
    pub fn span(&self) -> Span {
        self.block.header()
    }

    pub fn span_of(&self, name: &str) -> Span {
        let field = self.attribute(name).map(|attribute| attribute.node.span);
        field.or_else(|| self.nested(name).next().map(Block::header)).unwrap_or(self.span())
    }

    pub fn findings(&mut self) -> &mut Findings {
        self.findings
    }

    fn attribute(&self, name: &str) -> Option<&'a Attribute> {
        let is_set = |attribute: &&Attribute| !matches!(attribute.node.value, Value::Null);
        self.block.attributes.iter().find(|attribute| attribute.name.value == name).filter(is_set)
    }

    fn nested(&self, name: &str) -> impl Iterator<Item = &'a Block> {
        self.block.blocks.iter().filter(move |block| block.kind.value == name)
    }

    fn is_excused(&self, name: &str) -> bool {
        self.failed.contains(&name) || self.attribute(name).is_some_and(|attribute| attribute.node.value.is_unknown())
    }

    fn amend(&mut self, amend: impl FnOnce(&mut Declaration)) {
        self.declared.last_mut().map(amend);
    }

    fn choose<T: Copy>(&mut self, name: &str, word: &str, span: Span, choices: &[(&'static str, T)]) -> T {
        let chosen = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(word));
        if chosen.is_none() {
            let help = did_you_mean(word, choices.iter().map(|(choice, _)| *choice));
            self.report(Diagnostic::error(span, format!("unknown kind of `{name}`")).help(help));
        }
        chosen.unwrap_or(&choices[0]).1
    }

    fn refuse_repeats(&mut self, name: &'static str) {
        for repeat in self.nested(name).skip(1).collect::<Vec<_>>() {
            self.report(Diagnostic::error(repeat.header(), format!("`{name}` may appear only once here")));
        }
    }

    fn report_undeclared(&mut self) {
        let attributes = self.block.attributes.iter().map(|attribute| (&attribute.name, false));
        for (name, is_block) in attributes.chain(self.block.blocks.iter().map(|block| (&block.kind, true))) {
            let word = &name.value;
            let (message, help) = match self.declared.iter().find(|declaration| declaration.name == word) {
                Some(declaration) if declaration.nested.is_some() == is_block => continue,
                Some(_) if is_block => {
                    (format!("`{word}` is a field, not a block"), Some(format!("write `{word} = ...`")))
                }
                Some(_) => (
                    format!("`{word}` is a block, not a field"),
                    Some(format!("write `{word} {{ ... }}`, without `=`")),
                ),
                None => (
                    format!(
                        "unknown {} `{word}` in this `{}` block",
                        if is_block { "block" } else { "field" },
                        self.block.kind.value
                    ),
                    did_you_mean(word, self.declared.iter().map(|declaration| declaration.name)),
                ),
            };
            self.report(Diagnostic::error(name.span, message).help(help));
        }
    }
}

fn alternatives<T>(choices: &[(&str, T)]) -> String {
    choices.iter().map(|(word, _)| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}
