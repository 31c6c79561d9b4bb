//! How an output's requests divide among destinations, each with a health and a pace of its own.

use std::time::Duration;

use pipe_api::Request;
use pipe_api::config::{Decode, Fields, Node, Place, Spanned, TemplateField, Templated, Text, Value};
use pipe_template::Template;

use super::OutputPlan;
use super::templates::Templates;

/// A batch holds no more than this much of a rate, in seconds.
const LONGEST_BATCH: f64 = 0.1;

/// One of an output's templated fields.
#[derive(Clone, Copy)]
pub enum Address {
    /// A topic, queue or path.
    Whole(usize),
    HostOf(usize),
}

impl Address {
    pub(super) fn among(fields: &[TemplateField], is_http: bool) -> Option<Self> {
        fields.iter().enumerate().find_map(|(index, field)| match field.place {
            Place::Url { .. } if is_http => {
                let url = Templated::Rendered { index, text: field.text.clone() };
                let has_one_host = url.skeleton("0").zip(url.skeleton("1")).is_some_and(|(a, b)| host(&a) == host(&b));
                (!has_one_host).then_some(Self::HostOf(index))
            }
            Place::Url { .. } | Place::Path | Place::Topic => Some(Self::Whole(index)),
            Place::Body { .. } | Place::Value | Place::Header | Place::Subject => None,
        })
    }
}

/// With its port, and without any credentials.
fn host(url: &str) -> &str {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    authority.rsplit('@').next().unwrap_or(authority)
}

pub struct Isolate {
    /// `None` leaves the destinations to the output's address.
    pub by: Option<Template>,
    pub concurrency: Option<usize>,
    pub rate_limit: Option<RateLimit>,
}

impl Isolate {
    pub(super) fn decode(templates: &Templates<'_>, fields: &mut Fields<'_>) -> Option<Self> {
        fields.block("isolate", "Keeps one destination's trouble from the others.", |fields| {
            let help = "Names the destination; by default the host, topic, queue or file.";
            let by = fields.optional::<Spanned<Text>>("by", help);
            if by.as_ref().is_some_and(|by| !by.value.has_placeholders()) {
                fields.invalid(
                    "by",
                    "this names one destination for all; use a placeholder, such as \"{{ JSON.tenant }}\"",
                );
            }
            let concurrency = fields.optional::<u32>("concurrency", "The most requests at once for each destination.");
            if concurrency == Some(0) {
                fields.invalid("concurrency", "`concurrency` must be more than zero");
            }
            Self {
                by: by.and_then(|by| templates.template(fields, &by, &Place::Value)),
                concurrency: concurrency.map(|count| count as usize),
                rate_limit: fields.optional("rate_limit", "The most messages in a period for each destination."),
            }
        })
    }
}

impl OutputPlan {
    pub fn has_address(&self) -> bool {
        self.address.is_some()
    }

    /// The host, topic, queue or file that the request's message chose.
    pub fn address_of<'a>(&self, request: &'a Request) -> Option<&'a str> {
        match self.address? {
            Address::Whole(index) => request.fields.get(index).map(String::as_str),
            Address::HostOf(index) => request.fields.get(index).map(|url| host(url)),
        }
    }

    pub fn has_many_destinations(&self) -> bool {
        self.has_address() || self.isolate.as_ref().is_some_and(|isolate| isolate.by.is_some())
    }

    /// Whether a message can name a host, topic or subject that does not exist.
    pub fn lets_messages_choose(&self) -> bool {
        self.has_address() || !(self.traits.http || self.fields.is_empty())
    }

    /// Whether one call can carry requests for several destinations.
    pub fn mixes(&self) -> bool {
        self.traits.max_count > 1 && !self.traits.joins
    }

    /// The most requests in one call.
    pub fn batch_size(&self) -> usize {
        let each = self.isolate.as_ref().and_then(|isolate| isolate.rate_limit);
        let limits = self.rate_limit.into_iter().chain(each).filter(|_| !self.traits.joins);
        limits.map(RateLimit::batch_size).fold(self.traits.max_count, usize::min)
    }
}

/// Messages a second.
#[derive(Clone, Copy)]
pub struct RateLimit(pub f64);

impl RateLimit {
    pub fn batch_size(self) -> usize {
        ((self.0 * LONGEST_BATCH) as usize).max(1)
    }
}

impl Decode for RateLimit {
    fn type_name() -> String {
        "rate".into()
    }

    fn decode(node: &Node, fields: &mut Fields<'_>) -> Result<Self, String> {
        let text = String::decode(node, fields)?;
        let interval = text.split_once('/').and_then(|(count, period)| {
            let period = period.trim();
            let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
            let period = Node { value: Value::Text(Text::source(format!("{one}{period}"))), span: node.span };
            Duration::decode(&period, fields).ok()?.checked_div(count.trim().parse().ok()?)
        });
        let rate = interval.map(|interval| Self(interval.max(Duration::from_nanos(1)).as_secs_f64().recip()));
        rate.ok_or_else(|| "expected a count and a period, such as \"100/s\", \"30/m\" or \"5/10s\"".into())
    }
}
