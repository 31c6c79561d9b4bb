//! Where a service is, and the SDK settings that every client shares.

use std::time::Duration;

use aws_config::meta::region::RegionProviderChain;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use pipe_api::config::{Decode, Fields, Node, Text};
use pipe_api::{Context, Error};
use url::Url;

/// Emulators take any region, but a request cannot be signed without one.
const EMULATOR_REGION: &str = "us-east-1";

#[derive(Clone)]
pub struct Connection {
    pub region: Option<String>,
    pub endpoint: Option<String>,
}

impl Connection {
    pub fn configure(fields: &mut Fields<'_>) -> Self {
        let region = fields.optional("region", "The AWS region; by default that of the environment or profile.");
        let region = region.filter(|region: &String| !region.is_empty());
        if region.as_ref().is_some_and(|region| !region.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')) {
            fields.invalid("region", "`region` must be the name of a region, such as \"eu-west-1\"");
        }
        let endpoint = endpoint(fields, "endpoint", "The URL of an emulator or a private endpoint, in place of AWS's.");
        Self { region, endpoint }
    }

    /// Settings for a client whose calls take at most `timeout`. It never retries: the engine does.
    pub async fn load(&self, timeout: Duration) -> Result<SdkConfig, Error> {
        let region = RegionProviderChain::first_try(self.region.clone().map(Region::new))
            .or_default_provider()
            .or_else(self.endpoint.as_ref().map(|_| Region::from_static(EMULATOR_REGION)));
        let mut loader = aws_config::defaults(BehaviorVersion::v2026_12_14())
            .region(region)
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::builder().operation_timeout(timeout).build());
        if let Some(endpoint) = &self.endpoint {
            loader = loader.endpoint_url(endpoint);
        }
        let config = loader.load().await;
        if config.region().is_none() {
            return Err(Error::permanent("no AWS region is set; add `region` to the block, or set AWS_REGION"));
        }
        if let Some(credentials) = config.credentials_provider() {
            credentials.provide_credentials().await.map_err(without_credentials)?;
        }
        Ok(config)
    }

    /// Calls give up just before the engine would, so that the error can say which call it was.
    pub async fn load_for_output(&self, context: &Context) -> Result<SdkConfig, Error> {
        self.load(context.timeout.mul_f64(0.95)).await
    }
}

/// Declares a field that holds a service's URL. An empty one counts as unset.
pub fn endpoint(fields: &mut Fields<'_>, name: &'static str, help: &'static str) -> Option<String> {
    let endpoint = fields.optional(name, help).filter(|endpoint: &String| !endpoint.is_empty())?;
    fields.mask_url(&endpoint);
    if web_url(&endpoint).is_none() {
        fields.invalid(name, format!("`{name}` must be a URL, such as \"http://127.0.0.1:4566\""));
    }
    Some(endpoint)
}

pub fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

fn without_credentials(error: CredentialsError) -> Error {
    match error {
        CredentialsError::CredentialsNotLoaded(_) => Error::permanent(
            "found no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, \
             or give the machine or container a role",
        ),
        CredentialsError::InvalidConfiguration(_) => Error::permanent("cannot load AWS credentials").because(&error),
        _ => Error::outage("cannot load AWS credentials").because(&error),
    }
}

/// A string that remembers which parts of it an error may quote.
#[derive(Default)]
pub struct Plain(pub Text);

impl Decode for Plain {
    fn type_name() -> String {
        String::type_name()
    }

    fn decode(node: &Node, fields: &mut Fields<'_>) -> Result<Self, String> {
        let text = Text::decode(node, fields)?;
        if text.has_placeholders() { Err("expected a string without placeholders".into()) } else { Ok(Self(text)) }
    }
}
