//! From the `queue` field to a queue's URL and settings.

use std::time::Duration;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sqs::types::QueueAttributeName::{MaximumMessageSize, RedrivePolicy, VisibilityTimeout};
use pipe_api::config::{Fields, Text};
use pipe_api::{Error, Redrive};
use serde_json::Value;

use super::MAX_BYTES;
use crate::connection::{Connection, web_url};
use crate::failure;

const DEFAULT_VISIBILITY: Duration = Duration::from_secs(30);
const NAME_RULE: &str = "a queue's name is 1 to 80 letters, digits, `-` and `_`, with `.fifo` at the end of a FIFO's";

/// A queue as the configuration names it.
#[derive(Clone)]
pub struct Address {
    pub text: Text,
    pub connection: Connection,
    is_url: bool,
}

pub struct Queue {
    pub client: Client,
    pub url: String,
    pub is_fifo: bool,
    pub max_message_bytes: usize,
    pub visibility: Duration,
    pub redrive: Option<Redrive>,
}

impl Address {
    pub fn configure(fields: &mut Fields<'_>, text: Text) -> Self {
        let mut connection = Connection::configure(fields);
        let whole = text.expose();
        let is_url = whole.contains("://");
        if is_url {
            fields.mask_url(&whole);
            if let Err(problem) = locate(&whole, &mut connection) {
                fields.invalid("queue", problem);
            }
        } else if !text.has_placeholders() && !is_name(&whole) {
            fields.invalid("queue", format!("`queue` must be a name or a URL; {NAME_RULE}"));
        }
        Self { text, connection, is_url }
    }

    /// Looks up `queue`, which is this address with any placeholders filled in.
    pub async fn find(&self, client: &Client, queue: &str) -> Result<Queue, Error> {
        let url = if self.is_url { queue.to_owned() } else { self.url_of(client, queue).await? };
        let call = client.get_queue_attributes().queue_url(&url);
        let names = vec![MaximumMessageSize, VisibilityTimeout, RedrivePolicy];
        let attributes = match call.set_attribute_names(Some(names)).send().await {
            Ok(reply) => reply.attributes.unwrap_or_default(),
            // A role may be allowed to send or receive and nothing else.
            Err(error) if failure::is_denied(&error) => Default::default(),
            Err(error) => return Err(self.not_found(&error)),
        };
        let number = |name| attributes.get(&name).and_then(|value| value.parse::<u32>().ok()).filter(|&n| n > 0);
        Ok(Queue {
            client: client.clone(),
            is_fifo: is_fifo(&url),
            max_message_bytes: number(MaximumMessageSize).map_or(MAX_BYTES, |bytes| bytes as usize),
            visibility: number(VisibilityTimeout).map_or(DEFAULT_VISIBILITY, |s| Duration::from_secs(s.into())),
            redrive: attributes.get(&RedrivePolicy).and_then(|policy| parse_redrive(policy)),
            url,
        })
    }

    async fn url_of(&self, client: &Client, name: &str) -> Result<String, Error> {
        if !is_name(name) {
            return Err(Error::permanent(format!("`queue` did not render to a name; {NAME_RULE}")));
        }
        let reply = client.get_queue_url().queue_name(name).send().await.map_err(|error| self.not_found(&error))?;
        reply.queue_url.ok_or_else(|| Error::transient("SQS gave no URL for the queue; check `endpoint`"))
    }

    fn not_found<E: ProvideErrorMetadata + std::error::Error + 'static>(&self, error: &SdkError<E>) -> Error {
        if failure::is_missing(error) {
            return failure::missing("queue", &self.text);
        }
        failure::call("look up the SQS queue", error)
    }
}

impl Queue {
    pub fn name(&self) -> &str {
        self.url.rsplit('/').next().unwrap_or_default()
    }
}

pub fn is_fifo(queue: &str) -> bool {
    queue.ends_with(".fifo")
}

/// The count is a number or a string, depending on who wrote the policy.
fn parse_redrive(policy: &str) -> Option<Redrive> {
    let count = &serde_json::from_str::<Value>(policy).ok()?["maxReceiveCount"];
    let count = count.as_u64().or_else(|| count.as_str()?.parse().ok()).filter(|&count| count > 0)?;
    Some(Redrive { max_deliveries: count.try_into().ok()?, dead_letters: true })
}

fn is_name(name: &str) -> bool {
    let stem = name.strip_suffix(".fifo").unwrap_or(name);
    !stem.is_empty() && name.len() <= 80 && stem.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
}

/// Takes the region or the endpoint from a queue's URL, reading only what comes before any placeholder.
fn locate(url: &str, connection: &mut Connection) -> Result<(), &'static str> {
    let literal = url.split('{').next().unwrap_or_default();
    let has_whole_host = literal.split_once("://").is_some_and(|(_, rest)| rest.contains('/'));
    if !has_whole_host && literal != url {
        return Err("a message may not choose the host of `queue`; keep placeholders to the URL's path");
    }
    let url = web_url(literal).filter(|_| has_whole_host);
    let url = url.ok_or("`queue` must be a name, or a URL like \"https://sqs.REGION.amazonaws.com/ACCOUNT/NAME\"")?;
    match Vec::from_iter(url.host_str().unwrap_or_default().split('.'))[..] {
        ["sqs", region, "amazonaws", "com"]
        | ["sqs", region, "amazonaws", "com", "cn"]
        | [region, "queue", "amazonaws", "com"] => connection.region.get_or_insert_with(|| region.to_owned()),
        _ => connection.endpoint.get_or_insert_with(|| url.origin().ascii_serialization()),
    };
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn located(url: &str) -> Result<(Option<String>, Option<String>), &'static str> {
        let mut connection = Connection { region: None, endpoint: None };
        locate(url, &mut connection).map(|()| (connection.region, connection.endpoint))
    }

    #[test]
    fn a_redrive_policy_counts_only_if_its_limit_can_be_read() {
        let limit = |policy| parse_redrive(policy).map(|redrive| redrive.max_deliveries);
        assert_eq!([r#"{"maxReceiveCount":3}"#, r#"{"maxReceiveCount":"3"}"#].map(limit), [Some(3); 2]);
        assert_eq!(["", "[]", "{}", r#"{"maxReceiveCount":0}"#].map(limit), [None; 4]);
    }

    #[test]
    fn a_url_gives_the_region_or_the_endpoint() {
        assert_eq!(located("https://sqs.eu-west-1.amazonaws.com/1/{{ Key }}"), Ok((Some("eu-west-1".into()), None)));
        assert_eq!(located("http://127.0.0.1:4566/1/jobs"), Ok((None, Some("http://127.0.0.1:4566".into()))));
    }
}
