//! The fields that say how to reach a cluster, which the input and the output share.

use std::time::Duration;

use pipe_api::Error;
use pipe_api::config::{Fields, Secret};
use pipe_api::security::Tls;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::{ClientConfig, ClientContext};

/// How long a question to the cluster may take.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

const DEFAULTS: &[(&str, &str)] = &[
    ("client.id", "pipe"),
    ("allow.auto.create.topics", "true"),
    ("socket.keepalive.enable", "true"),
    ("reconnect.backoff.max.ms", "2000"),
    ("enable.metrics.push", "false"),
];

/// Declares `brokers` and the security blocks, and gives the properties that they stand for.
pub fn declare(fields: &mut Fields<'_>) -> ClientConfig {
    let mut config = ClientConfig::new();
    // What is shown is for `tracing` to decide.
    config.set_log_level(RDKafkaLogLevel::Debug);

    let brokers: Vec<String> = fields.defaulted("brokers", "localhost:9092", "The brokers to ask first, as host:port.");
    let brokers: Vec<&str> = brokers.iter().flat_map(|list| list.split(',')).map(str::trim).collect();
    if brokers.is_empty() || brokers.iter().any(|broker| broker.is_empty() || broker.contains(['/', '@', ' '])) {
        fields.invalid("brokers", "each broker must be `host:port`, without a scheme or a user");
    }
    config.set("bootstrap.servers", brokers.join(","));

    match (declare_sasl(fields, &mut config), declare_tls(fields, &mut config)) {
        (true, true) => config.set("security.protocol", "sasl_ssl"),
        (true, false) => config.set("security.protocol", "sasl_plaintext"),
        (false, true) => config.set("security.protocol", "ssl"),
        (false, false) => &mut config,
    };
    config
}

fn declare_sasl(fields: &mut Fields<'_>, config: &mut ClientConfig) -> bool {
    let mechanisms = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].map(|name| (name, name));
    let decode = |fields: &mut Fields<'_>| {
        config.set("sasl.mechanism", fields.choice("mechanism", &mechanisms, "How the password is proved."));
        config.set("sasl.username", fields.required::<String>("user", "The user name."));
        config.set("sasl.password", fields.required::<Secret>("password", "The password.").expose());
    };
    fields.block("sasl", "Signs in with a user name and password.", decode).is_some()
}

fn declare_tls(fields: &mut Fields<'_>, config: &mut ClientConfig) -> bool {
    let Some(tls) = Tls::declare(fields) else { return false };
    match tls.client_identity() {
        Ok(Some((certificate, key))) => {
            config.set("ssl.certificate.pem", certificate.expose()).set("ssl.key.pem", key.expose());
        }
        Err(error) if !fields.findings().allow_unset => fields.invalid("auth_mtls", error),
        _ => {}
    }
    if let Some(authorities) = &tls.authorities {
        config.set("ssl.ca.pem", authorities.expose());
    }
    true
}

/// Makes a client, with `defaults` for the properties that `config` leaves open.
pub fn connect<Context: ClientContext, Client: FromClientConfigAndContext<Context>>(
    config: &ClientConfig,
    defaults: &[(&str, &str)],
    context: Context,
) -> Result<Client, Error> {
    let mut config = config.clone();
    for &(name, value) in defaults.iter().chain(DEFAULTS) {
        if config.get(name).is_none() {
            config.set(name, value);
        }
    }
    config.create_with_context(context).map_err(|error| match error {
        // Its text would quote the value.
        rdkafka::error::KafkaError::ClientConfig(_, _, name, _) => {
            Error::permanent(format!("the Kafka client does not accept the value of `{name}`"))
        }
        error => Error::permanent("the Kafka client does not accept its settings").because(&error),
    })
}
