use std::sync::Arc;

use aws_sdk_kinesis::primitives::Blob;
use aws_sdk_kinesis::types::{PutRecordsRequestEntry, PutRecordsResultEntry};
use pipe_api::config::Fields;
use pipe_api::{Context, Error, Output, OutputSpec, OutputTraits, Request, Written, async_trait};

use super::stream::{Address, Stream};
use crate::batch::{self, Destination};
use crate::failure;

const ACTION: &str = "write to Kinesis";
const MAX_KEY_CHARACTERS: usize = 256;
const DEFAULT_RECORD_KIB: usize = 1024;
const LARGEST_RECORD_KIB: usize = 10 * 1024;

pub struct Spec(Address);

impl Spec {
    pub fn configure(fields: &mut Fields<'_>) -> Self {
        Self(Address::configure(fields))
    }
}

#[async_trait]
impl OutputSpec for Spec {
    fn traits(&self) -> OutputTraits {
        OutputTraits { max_count: 500, concurrency: 16, keyed: true, ..OutputTraits::default() }
    }

    async fn open(&self, context: &Context) -> Result<Box<dyn Output>, Error> {
        let stream = self.0.connect(&self.0.connection.load_for_output(context).await?);
        let max_record_kib = match stream.describe().await? {
            Some(summary) => summary.max_record_size_in_kib.map_or(DEFAULT_RECORD_KIB, |kib| kib as usize),
            None => LARGEST_RECORD_KIB,
        };
        Ok(Box::new(Producer { stream, max_record_bytes: max_record_kib.saturating_mul(1024) }))
    }
}

struct Producer {
    stream: Stream,
    max_record_bytes: usize,
}

#[async_trait]
impl Output for Producer {
    async fn write(&self, batch: &[Arc<Request>]) -> Vec<Written> {
        batch::write(self, &Vec::from_iter(batch.iter().map(Arc::as_ref))).await
    }
}

#[async_trait]
impl Destination for Producer {
    type Entry = PutRecordsRequestEntry;

    fn entry(&self, _: usize, request: &Request) -> Result<Self::Entry, Error> {
        let key = partition_key(request)?;
        let size = request.body.len() + key.len();
        if size > self.max_record_bytes {
            return Err(Error::permanent(format!(
                "the message is too large for the Kinesis stream: {size} bytes with its key, and the limit is {}",
                self.max_record_bytes
            )));
        }
        let data = Blob::from_maybe_shared(request.body.clone());
        PutRecordsRequestEntry::builder().partition_key(key).data(data).build().map_err(Error::permanent)
    }

    async fn send(&self, entries: Vec<Self::Entry>) -> Result<Vec<Written>, Error> {
        let Stream { client, name, arn, .. } = &self.stream;
        let call = client.put_records().set_stream_name(name.clone()).set_stream_arn(arn.clone());
        let reply = call.set_records(Some(entries)).send().await.map_err(|error| failure::call(ACTION, &error))?;
        let result_of = |entry: &PutRecordsResultEntry| match (entry.error_code(), entry.sequence_number()) {
            (Some(code), _) => Err(failure::refusal(ACTION, code, entry.error_message(), false)),
            (None, Some(_)) => Ok(None),
            (None, None) => batch::unanswered(),
        };
        Ok(reply.records.iter().map(result_of).collect())
    }
}

/// Without a key, messages that must stay in order share a shard, and the rest spread evenly.
fn partition_key(request: &Request) -> Result<String, Error> {
    let Some(key @ [_, ..]) = request.key.as_deref() else {
        return Ok(format!("{:016x}", request.order.map_or_else(|| fastrand::u64(..), |order| order.0)));
    };
    let key = str::from_utf8(key).ok().filter(|key| key.chars().count() <= MAX_KEY_CHARACTERS);
    key.map(str::to_owned).ok_or_else(|| {
        Error::permanent(
            "a Kinesis partition key is text of at most 256 characters; \
             `key = \"{{ Key | sha256 }}\"` makes one of any key",
        )
    })
}
