use std::time::Duration;

use pipe_api::config::{Diagnostic, Fields, Label, Place, Spanned, Text};
use pipe_template::{Expr, Template};

use super::loader::Known;
use super::step::Steps;
use super::templates::Templates;
use super::{Guard, InputPlan, Retry, Stage, Step, Target, follow_up, identity};

/// A pipe's stages, in the order that they run.
pub struct PipePlan {
    pub name: String,
    pub inputs: Vec<String>,
    pub split: Option<Expr>,
    pub guard: Guard,
    pub expiration: Option<Duration>,
    pub timestamp: Option<Template>,
    pub order: Order,
    pub dedupe: Option<DedupePlan>,
    /// The `transform` and `enrich` blocks.
    pub preparations: Vec<Step>,
    pub actions: Vec<Step>,
    pub on_success: Vec<Step>,
    pub respond: Vec<Step>,
    pub on_fail: Vec<Step>,
    pub retry: Retry,
    pub targets: Vec<Target>,
    /// A hash of the whole block, its name included.
    pub fingerprint: u64,
}

pub enum Order {
    Source,
    By(Template),
    None,
}

pub struct DedupePlan {
    pub key: Template,
    pub value: Option<Template>,
    pub window: Duration,
    pub prefix: String,
    /// `None` keeps at most `max_keys` keys in memory.
    pub store: Option<String>,
    pub max_keys: usize,
    pub on_store_error: OnStoreError,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnStoreError {
    Deliver,
    Retry,
}

impl PipePlan {
    pub(super) fn decode(known: &Known<'_>, templates: &Templates<'_>, fields: &mut Fields<'_>) -> Self {
        let name = fields.name();
        let mut templates = templates.clone();
        templates.site.has_error = false;
        templates.site.enrichments = Some(Vec::new());
        let input_names: Vec<Spanned<String>> = fields.required("input", "The input, or inputs, to read.");
        if input_names.is_empty() {
            fields.invalid("input", "name at least one input");
        }
        let inputs: Vec<&InputPlan> = input_names.iter().filter_map(|name| known.input(fields, name)).collect();
        let split = fields.optional("split", "An expression for a list, whose elements go on one by one.");
        let split = split.and_then(|split| templates.expr(fields, &split));
        let guard = Guard::decode(&templates, fields);
        let expiration = fields.optional("expiration", "Older messages are skipped.");
        let timestamp = fields.optional("timestamp", "The time that `expiration` counts from: RFC 3339, or Unix time.");
        let timestamp = timestamp.and_then(|text| templates.template(fields, &text, &Place::Value));
        let order = Order::decode(&templates, fields);
        let splits = fields.has("split");
        let dedupe = fields.block("dedupe", "Skips a message whose key has been delivered.", |fields| {
            DedupePlan::decode(name, expiration, splits, known, &templates, fields)
        });
        let retry = Retry::DEFAULT.refine(fields);
        let mut steps = Steps { known, templates, retry, targets: Vec::new() };
        let preparations = decode_preparations(&mut steps, fields);
        let mut decode = |stage: Stage, help| {
            let label = if stage == Stage::Respond { Label::None } else { Label::Optional("NAME") };
            fields.labelled_blocks(stage.name(), label, help, |fields| steps.decode(stage, fields))
        };
        let mut pipe = Self {
            actions: decode(Stage::Action, "Sends the message. All that apply run side by side."),
            on_success: decode(Stage::OnSuccess, "Runs after every action has succeeded."),
            respond: decode(Stage::Respond, "Answers the HTTP caller or NATS requester; the first that applies does."),
            on_fail: decode(Stage::OnFail, "Takes a message that has failed for good."),
            name: name.to_owned(),
            inputs: input_names.into_iter().map(|name| name.value).collect(),
            targets: steps.targets,
            split,
            guard,
            expiration,
            timestamp,
            order,
            dedupe: dedupe.flatten(),
            preparations,
            retry,
            fingerprint: fields.fingerprint(),
        };
        identity::assign(&mut pipe, fields);
        follow_up::check(&pipe, known, fields);
        pipe.check(&inputs, fields);
        pipe
    }

    fn check(&self, inputs: &[&InputPlan], fields: &mut Fields<'_>) {
        if self.actions.is_empty() && self.respond.is_empty() {
            let error = Diagnostic::error(fields.span(), format!("pipe `{}` has no `action`", self.name));
            fields.report(error.help("add `action { output = \"NAME\" }`, or `respond {}`".to_owned()));
        }
        if self.respond.is_empty() {
            return;
        }
        if let Some(input) = inputs.iter().find(|input| input.spool.is_some()) {
            fields.invalid(
                "respond",
                format!(
                    "input `{}` answers as soon as its spool has the message; remove `respond` or `spool`",
                    input.name
                ),
            );
        } else if !inputs.is_empty() && !inputs.iter().any(|input| input.traits.answers) {
            fields.invalid(
                "respond",
                "nobody waits for an answer on this pipe's input; `respond` needs an `http` or `nats` input",
            );
        }
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        [&self.preparations, &self.actions, &self.on_success, &self.respond, &self.on_fail].into_iter().flatten()
    }

    /// Whether anything reads an action's reply.
    pub fn reads_reply(&self) -> bool {
        !self.on_success.is_empty() || !self.respond.is_empty()
    }

    pub fn enriches(&self) -> bool {
        self.preparations.iter().any(|step| step.enrich.is_some())
    }
}

/// The `transform` and `enrich` blocks in written order, each seeing the enrichments before it.
fn decode_preparations(steps: &mut Steps<'_>, fields: &mut Fields<'_>) -> Vec<Step> {
    let enrichments: Vec<Spanned<String>> = fields.labels_of("enrich").cloned().collect();
    let mut decode = |stage, fields: &mut Fields<'_>| {
        let earlier =
            enrichments.iter().filter(|name| name.span.end <= fields.span().start).map(|name| name.value.clone());
        steps.templates.site.enrichments = Some(earlier.collect());
        steps.decode(stage, fields)
    };
    let mut preparations = fields
        .blocks("transform", "Reshapes the message for the steps after it.", |fields| decode(Stage::Transform, fields));
    let help = "Calls an output that replies; the reply is `Enrich.NAME`.";
    preparations.extend(
        fields.labelled_blocks("enrich", Label::Required("NAME"), help, |fields| decode(Stage::Enrich, fields)),
    );
    preparations.sort_by_key(|step| step.span);
    steps.templates.site.enrichments = Some(enrichments.into_iter().map(|name| name.value).collect());
    preparations
}

impl Order {
    fn decode(templates: &Templates<'_>, fields: &mut Fields<'_>) -> Self {
        let help = "Messages with one key take effect in the order read; `false` turns order off.";
        match fields.optional::<Spanned<Text>>("order_by", help) {
            Some(text) if text.value.expose() == "false" => Self::None,
            Some(text) if text.value.expose() != "true" => {
                templates.template(fields, &text, &Place::Value).map_or(Self::None, Self::By)
            }
            _ => Self::Source,
        }
    }
}

impl DedupePlan {
    fn decode(
        pipe: &str,
        expiration: Option<Duration>,
        splits: bool,
        known: &Known<'_>,
        templates: &Templates<'_>,
        fields: &mut Fields<'_>,
    ) -> Option<Self> {
        let key_text: Spanned<Text> = fields.required("key", "What makes two messages copies of each other.");
        let window = fields.optional("window", "How long a key stays seen; by default `expiration`, else 1h.");
        let store =
            fields.optional::<Spanned<String>>("store", "A store that replicas share; by default keys are in memory.");
        let prefix = fields.optional("prefix", "Keys are stored as `PREFIX:KEY`; by default the pipe's name.");
        let value = fields.optional("value", "What a seen key holds in the store.");
        let choices = [("deliver", OnStoreError::Deliver), ("retry", OnStoreError::Retry)];
        let on_store_error =
            fields.choice("on_store_error", &choices, "Whether messages go on or wait while the store is down.");
        let max_keys =
            fields.positive("max_keys", 1_000_000, "The most keys in memory; past it the oldest are evicted.");
        if window == Some(Duration::ZERO) {
            fields.invalid("window", "`window` must be more than zero");
        }
        let store = store.and_then(|name| known.store(fields, &name)).map(|store| store.name.clone());
        let value = value.and_then(|value| templates.template(fields, &value, &Place::Value));
        let key = templates.template(fields, &key_text, &Place::Value)?;
        if !key_text.value.has_placeholders() {
            fields.invalid(
                "key",
                "with this key every message is a copy of the first; use a placeholder, such as \"{{ JSON.id }}\"",
            );
        } else if splits && !key.reads("JSON") && !key.reads("Raw") {
            fields.invalid("key", "after `split` this key is the same for every element; make it read `JSON` or `Raw`");
        }
        let window = window.or(expiration).unwrap_or(Duration::from_secs(3600));
        Some(Self {
            key,
            value,
            window,
            prefix: prefix.unwrap_or_else(|| pipe.to_owned()),
            store,
            max_keys,
            on_store_error,
        })
    }
}
