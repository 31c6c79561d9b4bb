use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;

use pipe_api::Registry;
use pipe_api::config::{Block, Diagnostic, Fields, Findings, Span, Spanned, did_you_mean};
use pipe_template::Compiler;

use super::templates::Templates;
use super::{InputPlan, Order, OutputPlan, PipePlan, Plan, StorePlan, TestPlan};
use crate::config::{self, Document, Sources};
use crate::telemetry::secrets;

/// Each kind of top-level block, with the labels that it takes.
const KINDS: [(&str, &[&str]); 6] = [
    ("input", &["TYPE", "NAME"]),
    ("output", &["TYPE", "NAME"]),
    ("store", &["TYPE", "NAME"]),
    ("pipe", &["NAME"]),
    ("test", &["NAME"]),
    ("locals", &[]),
];

/// The result of loading a configuration.
pub struct Loaded {
    /// `None` when there is an error.
    pub plan: Option<Plan>,
    pub diagnostics: Vec<Diagnostic>,
    /// Every file that was read, with a hash of what it held.
    pub files: Vec<(PathBuf, u64)>,
    pub secrets: secrets::Remembered,
    sources: Sources,
}

impl Loaded {
    /// Every diagnostic with its excerpt, as a compiler prints them.
    pub fn report(&self, colour: bool) -> String {
        let rendered = self.diagnostics.iter().map(|diagnostic| self.sources.render(diagnostic, colour) + "\n\n");
        secrets::mask(&rendered.collect::<String>()).into_owned()
    }
}

/// What a `pipe` or `test` block may refer to. A name whose block is faulty maps to `None`.
pub(super) struct Known<'a> {
    pub inputs: HashMap<&'a str, Option<InputPlan>>,
    pub outputs: HashMap<&'a str, Option<Arc<OutputPlan>>>,
    pub stores: HashMap<&'a str, Option<StorePlan>>,
    pub is_whole: bool,
}

impl Known<'_> {
    pub fn input(&self, fields: &mut Fields<'_>, name: &Spanned<String>) -> Option<&InputPlan> {
        self.resolve(fields, "input", &self.inputs, name)
    }

    pub fn output(&self, fields: &mut Fields<'_>, name: &Spanned<String>) -> Option<&Arc<OutputPlan>> {
        self.resolve(fields, "output", &self.outputs, name)
    }

    pub fn store(&self, fields: &mut Fields<'_>, name: &Spanned<String>) -> Option<&StorePlan> {
        self.resolve(fields, "store", &self.stores, name)
    }

    fn resolve<'t, T>(
        &self,
        fields: &mut Fields<'_>,
        kind: &str,
        table: &'t HashMap<&str, Option<T>>,
        name: &Spanned<String>,
    ) -> Option<&'t T> {
        let found = table.get(name.value.as_str());
        // A missing or faulty field has no span, and has been reported.
        if found.is_none() && self.is_whole && name.span != Span::default() {
            let help = config::suggest(fields.findings(), &name.value, table.keys().copied())
                .unwrap_or(format!("define it: {kind} \"TYPE\" \"{}\" {{ ... }}", name.value));
            fields
                .report(Diagnostic::error(name.span, format!("there is no {kind} named `{}`", name.value)).help(help));
        }
        found?.as_ref()
    }
}

pub fn load(paths: &[PathBuf], registry: &Registry, compiler: &Compiler, allow_unset: bool) -> Loaded {
    let mut findings = Findings { allow_unset, ..Findings::default() };
    let document = config::read(paths, &mut findings);
    let plan = Loader { document: &document, findings: &mut findings }.plan(registry, compiler);
    let secrets = secrets::remember(findings.secrets);
    let mut diagnostics = findings.diagnostics;
    let given = LazyCell::new(|| secrets::Mask::quoted(&findings.given));
    diagnostics
        .iter_mut()
        .flat_map(|diagnostic| diagnostic.help.iter_mut().chain([&mut diagnostic.message]))
        .for_each(|text| *text = given.apply(text).into_owned());
    diagnostics.sort_by(|left, right| (left.span, &left.message).cmp(&(right.span, &right.message)));
    diagnostics.dedup();
    let is_valid = diagnostics.iter().all(|diagnostic| diagnostic.is_warning);
    Loaded { plan: is_valid.then_some(plan), diagnostics, files: findings.files, secrets, sources: document.sources }
}

struct Loader<'a> {
    document: &'a Document,
    findings: &'a mut Findings,
}

impl<'a> Loader<'a> {
    fn plan(mut self, registry: &Registry, compiler: &Compiler) -> Plan {
        self.check_headers();
        let templates = Templates::new(compiler, &self.document.sources);
        let known = Known {
            inputs: self.endpoints("input", &registry.inputs, InputPlan::decode, |input, hash| InputPlan {
                fingerprint: hash,
                ..input
            }),
            outputs: self.endpoints(
                "output",
                &registry.outputs,
                |kind, configure, fields| OutputPlan::decode(kind, configure, &templates, fields),
                |output, hash| Arc::new(OutputPlan { fingerprint: hash, ..output }),
            ),
            stores: self.endpoints("store", &registry.stores, StorePlan::decode, |store, hash| StorePlan {
                fingerprint: hash,
                ..store
            }),
            is_whole: self.document.is_whole,
        };
        let pipes = self.named("pipe", |fields| Arc::new(PipePlan::decode(&known, &templates, fields)));
        let tests = self.named("test", |fields| TestPlan::decode(&known, templates.sources, fields));
        let inputs = self.inputs_in_use(&known, &pipes);
        let targets: HashSet<&str> =
            pipes.iter().flat_map(|pipe| &pipe.targets).map(|target| &*target.output).collect();
        let stores: HashSet<&str> = pipes.iter().filter_map(|pipe| pipe.dedupe.as_ref()?.store.as_deref()).collect();
        Plan {
            inputs,
            outputs: self
                .blocks("output")
                .map(name)
                .filter(|name| targets.contains(name))
                .filter_map(|name| known.outputs.get(name)?.clone())
                .collect(),
            stores: self
                .blocks("store")
                .map(name)
                .filter(|name| stores.contains(name))
                .filter_map(|name| known.stores.get(name)?.clone())
                .collect(),
            pipes,
            tests,
        }
    }

    fn blocks(&self, kind: &'static str) -> impl Iterator<Item = &'a Block> + use<'a> {
        self.document.blocks.iter().filter(move |block| block.kind.value == kind)
    }

    fn check_headers(&mut self) {
        let mut defined = HashMap::new();
        for block in &self.document.blocks {
            let (kind, name) = (block.kind.value.as_str(), name(block));
            let error = match KINDS.iter().find(|(known, _)| *known == kind) {
                None => Diagnostic::error(block.kind.span, format!("unknown block `{kind}`"))
                    .help(did_you_mean(kind, KINDS.map(|(kind, _)| kind))),
                Some((_, labels)) if labels.len() != block.labels.len() => {
                    let help = format!("write `{kind} \"{}\" {{ ... }}`", labels.join("\" \""));
                    Diagnostic::error(block.header(), format!("`{kind}` takes {} label(s)", labels.len())).help(help)
                }
                Some(_) if kind != "test" && !is_name(name) => {
                    Diagnostic::error(block.header(), format!("`{name}` cannot be a name")).help(
                        "names go into file names and metrics: leave out slashes, control characters and a leading dot"
                            .to_owned(),
                    )
                }
                Some(_) => match defined.insert((kind, name), block.header()) {
                    Some(first) => Diagnostic::error(block.header(), format!("{kind} `{name}` is defined twice"))
                        .help(format!("the other is at {}; rename one", self.document.sources.locate(first))),
                    None => continue,
                },
            };
            self.findings.diagnostics.push(error);
        }
    }

    fn decode<T>(&mut self, block: &Block, decode: impl FnOnce(&mut Fields<'_>) -> T) -> T {
        Fields::decode(block, self.document.sources.folder(block.kind.span.file), self.findings, decode)
    }

    fn named<T>(&mut self, kind: &'static str, decode: impl Fn(&mut Fields<'_>) -> T) -> Vec<T> {
        self.blocks(kind).map(|block| self.decode(block, &decode)).collect()
    }

    /// Decodes every block of a kind that names a provider. `finish` gets a hash of all that the
    /// block depends on, by which a reload knows whether it changed.
    fn endpoints<C, D, T>(
        &mut self,
        kind: &'static str,
        providers: &BTreeMap<&'static str, C>,
        decode: impl Fn(&'static str, &C, &mut Fields<'_>) -> D,
        finish: impl Fn(D, u64) -> T,
    ) -> HashMap<&'a str, Option<T>> {
        let blocks = self.blocks(kind);
        let decode_block = |block: &'a Block| {
            let [provider, _] = &block.labels[..] else { return (name(block), None) };
            let Some((provider, configure)) = providers.get_key_value(provider.value.as_str()) else {
                let error = Diagnostic::error(provider.span, format!("unknown {kind} type `{}`", provider.value));
                self.findings.diagnostics.push(error.help(did_you_mean(&provider.value, providers.keys().copied())));
                return (name(block), None);
            };
            let files_before = self.findings.files.len();
            let decoded = self.decode(block, |fields| decode(provider, configure, fields));
            let mut hasher = DefaultHasher::new();
            (block, self.document.sources.folder(block.kind.span.file), &self.findings.files[files_before..])
                .hash(&mut hasher);
            (name(block), Some(finish(decoded, hasher.finish())))
        };
        blocks.map(decode_block).collect()
    }

    fn inputs_in_use(&mut self, known: &Known<'_>, pipes: &[Arc<PipePlan>]) -> Vec<InputPlan> {
        let mut is_ordered: HashMap<&str, bool> = HashMap::new();
        for pipe in pipes {
            for input in &pipe.inputs {
                *is_ordered.entry(input).or_default() |= matches!(pipe.order, Order::By(_));
            }
        }
        let mut inputs: Vec<InputPlan> = Vec::new();
        for block in self.blocks("input") {
            let Some(Some(input)) = known.inputs.get(name(block)) else { continue };
            let Some(&ordered) = is_ordered.get(name(block)) else {
                let warning = Diagnostic::warning(
                    block.header(),
                    format!("no pipe reads input `{}`, so it is not opened", input.name),
                );
                self.findings.diagnostics.extend(known.is_whole.then_some(warning));
                continue;
            };
            for other in &inputs {
                if let Some(conflict) = input.spec.conflict(&*other.spec)
                    && other.name != input.name
                {
                    let message = format!("inputs `{}` and `{}` conflict: {conflict}", other.name, input.name);
                    self.findings.diagnostics.push(Diagnostic::error(block.header(), message));
                }
            }
            inputs.push(InputPlan { ordered, ..input.clone() });
        }
        inputs
    }
}

fn name(block: &Block) -> &str {
    block.labels.last().map_or("", |label| &label.value)
}

fn is_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && !name.contains(|character: char| character.is_control() || "/\\".contains(character))
}
