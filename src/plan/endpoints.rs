//! Inputs, outputs and stores: a provider's own fields, plus those that the engine gives them all.

use std::sync::Arc;
use std::time::Duration;

use pipe_api::config::{ByteSize, Fields, Place, Spanned, Text};
use pipe_api::{Configure, InputSpec, InputTraits, OutputSpec, OutputTraits, Room, StoreSpec, Unhandled};
use pipe_template::Template;

use super::destinations::{Address, Isolate, RateLimit};
use super::templates::Templates;

#[derive(Clone)]
pub struct InputPlan {
    pub name: String,
    pub provider: &'static str,
    pub spec: Arc<dyn InputSpec>,
    pub traits: InputTraits,
    pub window: Room,
    /// The spool's `max_bytes`.
    pub spool: Option<u64>,
    /// What becomes of its failures. A spool holds them, though its provider answers callers.
    pub unhandled: Unhandled,
    /// Its messages are safe at their source, and so can wait out an outage.
    pub can_wait: bool,
    pub max_waiting_bytes: usize,
    /// A pipe on it has an `order_by` template.
    pub ordered: bool,
    pub fingerprint: u64,
}

impl InputPlan {
    pub(super) fn decode(
        provider: &'static str,
        configure: &Configure<dyn InputSpec>,
        fields: &mut Fields<'_>,
    ) -> Self {
        let spec = configure(fields);
        let traits = spec.traits();
        let count = fields.positive("max_in_flight", traits.max_in_flight, "The most unsettled messages in memory.");
        let ByteSize(bytes) = fields.positive(
            "max_in_flight_bytes",
            "128MiB",
            "The most memory that they take, with their requests and replies.",
        );
        let decode_spool = |fields: &mut Fields<'_>| {
            fields.positive::<ByteSize>("max_bytes", "10GiB", "Past this size, callers get 503.").0 as u64
        };
        let spool = match traits.http {
            true => fields.block(
                "spool",
                "Answers 202 once the message is on disk, and delivers it from there.",
                decode_spool,
            ),
            false => None,
        };
        let unhandled = if spool.is_some() { Unhandled::Hold } else { traits.unhandled };
        let can_wait = matches!(unhandled, Unhandled::HandBack | Unhandled::Hold);
        let help = "The most room that waiting and held messages take outside the window.";
        let ByteSize(max_waiting_bytes) = match traits.unhandled == Unhandled::Hold || traits.http {
            true => fields.positive("max_waiting_bytes", "1GiB", help),
            false => ByteSize(1 << 30),
        };
        if traits.http && spool.is_none() && fields.has("max_waiting_bytes") {
            fields.invalid("max_waiting_bytes", "only spooled messages wait; add a `spool` block, or remove this");
        }
        let (name, window) = (fields.name().to_owned(), Room { count, bytes });
        Self {
            name,
            provider,
            spec,
            traits,
            window,
            spool,
            unhandled,
            can_wait,
            max_waiting_bytes,
            ordered: false,
            fingerprint: 0,
        }
    }
}

#[derive(Clone)]
pub struct OutputPlan {
    pub name: String,
    pub provider: &'static str,
    pub spec: Arc<dyn OutputSpec>,
    pub traits: OutputTraits,
    pub concurrency: usize,
    pub timeout: Option<Duration>,
    pub rate_limit: Option<RateLimit>,
    /// The field by which a message chooses its destination.
    pub address: Option<Address>,
    pub isolate: Option<Arc<Isolate>>,
    /// The provider's fields that have placeholders, by name.
    pub fields: Arc<[(&'static str, Template)]>,
    pub key: Option<Arc<Template>>,
    pub headers: Arc<[(String, Template)]>,
    pub forward_headers: Vec<String>,
    pub fingerprint: u64,
}

impl OutputPlan {
    pub(super) fn decode(
        provider: &'static str,
        configure: &Configure<dyn OutputSpec>,
        templates: &Templates<'_>,
        fields: &mut Fields<'_>,
    ) -> Self {
        let spec = configure(fields);
        let traits = spec.traits();
        let templated = std::mem::take(&mut fields.findings().templates);
        let address = Address::among(&templated, traits.http);
        let templated = templated.into_iter().filter_map(|field| {
            Some((
                field.name,
                templates.template(fields, &Spanned { value: field.text, span: field.span }, &field.place)?,
            ))
        });
        let templated = templated.collect();
        let key = match traits.keyed {
            true => fields.optional::<Spanned<Text>>("key", "The key, in place of the message's own."),
            false => None,
        };
        let (mut headers, mut forward_headers) = (Vec::new(), Vec::new());
        if traits.max_headers > 0 {
            headers = fields.optional("headers", "Headers to add to every message.").unwrap_or_default();
            forward_headers = fields
                .optional("forward_headers", "Incoming headers that may pass to or from HTTP.")
                .unwrap_or_default();
        }
        let timeout = |fields: &mut Fields<'_>, default| {
            fields.positive("timeout", format!("{default:?}"), "How long one attempt may take.")
        };
        Self {
            name: fields.name().to_owned(),
            provider,
            concurrency: fields.positive::<u32>("concurrency", traits.concurrency, "The most requests at once.")
                as usize,
            timeout: match traits.timeout {
                Some(default) => Some(timeout(fields, default)),
                None => fields.optional("timeout", "How long one attempt may take; by default there is no limit."),
            },
            rate_limit: fields.optional("rate_limit", "The most messages in a period, such as \"100/s\"."),
            address,
            isolate: Isolate::decode(templates, fields).map(Arc::new),
            fields: templated,
            key: key.and_then(|key| templates.template(fields, &key, &Place::Value)).map(Arc::new),
            headers: templates.headers(fields, &headers).into(),
            forward_headers,
            spec,
            traits,
            fingerprint: 0,
        }
    }
}

#[derive(Clone)]
pub struct StorePlan {
    pub name: String,
    pub provider: &'static str,
    pub spec: Arc<dyn StoreSpec>,
    pub claim_lease: Duration,
    pub fingerprint: u64,
}

impl StorePlan {
    pub(super) fn decode(
        provider: &'static str,
        configure: &Configure<dyn StoreSpec>,
        fields: &mut Fields<'_>,
    ) -> Self {
        let spec = configure(fields);
        let claim_lease = fields.positive("claim_lease", "10s", "How long the claim of a dead process blocks its key.");
        Self { name: fields.name().to_owned(), provider, spec, claim_lease, fingerprint: 0 }
    }
}
