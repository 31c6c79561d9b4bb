//! The `properties` field, which passes settings on to librdkafka unless they would break a guarantee.

use pipe_api::config::{Diagnostic, Fields, Spanned, Text};
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;

/// A property that may take only certain values.
pub struct Restriction {
    pub name: &'static str,
    pub allowed: &'static [&'static str],
    /// Why, and what to do instead.
    pub advice: &'static str,
}

const RESTRICTIONS: &[Restriction] = &[
    Restriction { name: "bootstrap.servers", allowed: &[], advice: "use `brokers`" },
    Restriction { name: "plugin.library.paths", allowed: &[], advice: "plugins are not supported" },
];

/// librdkafka's other names for a property, each with the one used here.
const ALIASES: &[(&str, &str)] = &[
    ("auto.commit.enable", "enable.auto.commit"),
    ("compression.codec", "compression.type"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("max.in.flight.requests.per.connection", "max.in.flight"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("request.required.acks", "acks"),
    ("sasl.mechanisms", "sasl.mechanism"),
];

const SECRET_WORDS: &[&str] = &["password", "passphrase", "secret", "key.pem", "oauthbearer.config", "jaas"];

/// Declares `properties` and adds them to `config`, which holds what the block's other fields set.
pub fn declare(fields: &mut Fields<'_>, config: &mut ClientConfig, restrictions: &[Restriction]) {
    let properties: Option<Vec<(Spanned<String>, Spanned<Text>)>> =
        fields.optional("properties", "Further settings, by their librdkafka names.");
    for (written, text) in properties.unwrap_or_default() {
        let (name, value) = (canonical(&written.value), text.value.expose());
        if SECRET_WORDS.iter().any(|word| name.contains(word)) {
            fields.mask(&value);
        }
        let known_value = (!text.value.stands_in).then_some(value.as_str());
        match objection(name, known_value, config, restrictions) {
            Some((problem, advice)) => {
                let message = format!("the property `{}` {problem}", written.value);
                fields.report(Diagnostic::error(written.span, message).help(advice.to_owned()));
            }
            None => drop(config.set(name, value)),
        }
    }
}

fn canonical(name: &str) -> &str {
    // librdkafka takes a topic's properties with this prefix too.
    let bare = name.strip_prefix("topic.").filter(|bare| !bare.starts_with("metadata.") && *bare != "blacklist");
    let name = bare.unwrap_or(name);
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, canonical)| canonical)
}

/// What is wrong with a property, and the remedy.
fn objection(
    name: &str,
    value: Option<&str>,
    config: &ClientConfig,
    restrictions: &[Restriction],
) -> Option<(String, &'static str)> {
    const SEE_REFERENCE: &str = "librdkafka's CONFIGURATION.md lists the properties and their values";

    if let Some(Restriction { allowed, advice, .. }) = RESTRICTIONS.iter().chain(restrictions).find(|r| r.name == name)
    {
        if allowed.is_empty() {
            return Some(("cannot be set".into(), advice));
        }
        if value.is_some_and(|value| !allowed.iter().any(|allowed| allowed.eq_ignore_ascii_case(value))) {
            return Some((format!("can only be `{}`", allowed.join("` or `")), advice));
        }
    }
    if config.get(name).is_some() {
        return Some(("is already set".into(), "another field, block or property here sets it; remove one of the two"));
    }
    // This only fills in a structure, and starts no client.
    match ClientConfig::new().set(name, value.unwrap_or_default()).create_native_config() {
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
            Some(("is unknown to librdkafka".into(), SEE_REFERENCE))
        }
        Err(_) if value.is_some() => Some(("cannot have this value".into(), SEE_REFERENCE)),
        _ => None,
    }
}
