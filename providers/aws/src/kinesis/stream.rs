//! From the `stream` field to a stream's description.

use aws_config::SdkConfig;
use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::types::{StreamDescriptionSummary, StreamStatus};
use pipe_api::Error;
use pipe_api::config::{Fields, Text};

use crate::connection::{Connection, Plain};
use crate::failure;

/// A stream as the configuration names it.
#[derive(Clone)]
pub struct Address {
    text: Text,
    pub connection: Connection,
}

/// A client for one stream. Calls name it by exactly one of `name` and `arn`.
#[derive(Clone)]
pub struct Stream {
    pub client: Client,
    pub name: Option<String>,
    pub arn: Option<String>,
    text: Text,
}

impl Address {
    pub fn configure(fields: &mut Fields<'_>) -> Self {
        let text = fields.required::<Plain>("stream", "The stream's name or ARN.").0;
        let mut connection = Connection::configure(fields);
        match Vec::from_iter(text.expose().split(':'))[..] {
            ["arn", _, "kinesis", region, _, _] => _ = connection.region.get_or_insert_with(|| region.to_owned()),
            [name] if is_name(name) => {}
            _ => fields.invalid("stream", "`stream` must be an ARN, or 1 to 128 letters, digits, `-`, `_` and `.`"),
        }
        Self { text, connection }
    }

    pub fn connect(&self, config: &SdkConfig) -> Stream {
        let stream = self.text.expose();
        let (name, arn) = if is_name(&stream) { (Some(stream), None) } else { (None, Some(stream)) };
        Stream { client: Client::new(config), name, arn, text: self.text.clone() }
    }
}

impl Stream {
    /// `None` when the role may not ask.
    pub async fn describe(&self) -> Result<Option<StreamDescriptionSummary>, Error> {
        let call = self.client.describe_stream_summary();
        match call.set_stream_name(self.name.clone()).set_stream_arn(self.arn.clone()).send().await {
            Ok(reply) => match reply.stream_description_summary {
                Some(summary) if summary.stream_status != StreamStatus::Creating => Ok(Some(summary)),
                _ => Err(Error::outage("the Kinesis stream is still being created")),
            },
            Err(error) if failure::is_denied(&error) => Ok(None),
            Err(error) if failure::is_missing(&error) => Err(failure::missing("stream", &self.text)),
            Err(error) => Err(failure::call("look up the Kinesis stream", &error)),
        }
    }

    /// Tells this stream from an earlier one of the same name, whose checkpoints would skip records.
    pub async fn identity(&self) -> Result<String, Error> {
        let denied = || Error::transient("cannot look up the Kinesis stream; allow kinesis:DescribeStreamSummary");
        let summary = self.describe().await?.ok_or_else(denied)?;
        Ok(format!("{}@{}", summary.stream_arn, summary.stream_creation_timestamp.secs()))
    }

    pub fn short_name(&self) -> &str {
        let stream = self.name.as_ref().or(self.arn.as_ref());
        stream.and_then(|stream| stream.rsplit('/').next()).unwrap_or_default()
    }
}

fn is_name(name: &str) -> bool {
    (1..=128).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
}
