use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::SendMessageBatchRequestEntry;
use futures_util::future::join_all;
use parking_lot::Mutex;
use pipe_api::config::{Fields, Place, Templated};
use pipe_api::{Context, Error, Output, OutputSpec, OutputTraits, Request, Written, async_trait};

use super::queue::{Address, Queue, is_fifo};
use super::{MAX_BATCH, MAX_BYTES, entry, whole_seconds};
use crate::batch::{self, Destination};
use crate::failure;

const MAX_DELAY: Duration = Duration::from_secs(15 * 60);
/// How many queues a templated `queue` remembers before it looks them up again.
const MAX_KNOWN_QUEUES: usize = 4096;

#[derive(Clone)]
pub struct Spec {
    address: Address,
    queue: Templated,
    delay: Option<i32>,
}

impl Spec {
    pub fn configure(fields: &mut Fields<'_>) -> Self {
        let text = fields.required("queue", "The queue's name or URL; placeholders may fill in its name.");
        let address = Address::configure(fields, text);
        let queue = fields.templated("queue", address.text.clone(), Place::Topic);
        let delay = fields.optional("delay", "How long a standard queue hides each new message, at most 15m.");
        if delay.is_some_and(|delay| delay > MAX_DELAY) {
            fields.invalid("delay", "SQS delays a message by at most 15m");
        }
        if delay.is_some() && is_fifo(&address.text.expose()) {
            fields.invalid("delay", "a FIFO queue takes no `delay`; set DelaySeconds on the queue itself");
        }
        Self { address, queue, delay: delay.map(whole_seconds) }
    }
}

#[async_trait]
impl OutputSpec for Spec {
    fn traits(&self) -> OutputTraits {
        let may_be_fifo = self.queue.constant().is_none_or(is_fifo);
        OutputTraits {
            max_count: MAX_BATCH,
            max_bytes: MAX_BYTES,
            concurrency: 64,
            uses_id: may_be_fifo,
            keyed: true,
            max_headers: entry::MAX_ATTRIBUTES,
            reserves_header: if may_be_fifo { entry::is_reserved_on_fifo } else { entry::is_reserved },
            holds_header: entry::is_attribute,
            ..OutputTraits::default()
        }
    }

    async fn open(&self, context: &Context) -> Result<Box<dyn Output>, Error> {
        let client = Client::new(&self.address.connection.load_for_output(context).await?);
        let output = Sender { spec: self.clone(), client, known: Mutex::default() };
        if let Some(queue) = self.queue.constant() {
            output.find(queue).await?;
        }
        Ok(Box::new(output))
    }
}

struct Sender {
    spec: Spec,
    client: Client,
    known: Mutex<HashMap<String, Arc<Queue>>>,
}

impl Sender {
    async fn find(&self, name: &str) -> Result<Arc<Queue>, Error> {
        if let Some(queue) = self.known.lock().get(name) {
            return Ok(queue.clone());
        }
        let queue = Arc::new(self.spec.address.find(&self.client, name).await?);
        let mut known = self.known.lock();
        if known.len() == MAX_KNOWN_QUEUES {
            known.clear();
        }
        known.insert(name.to_owned(), queue.clone());
        Ok(queue)
    }

    async fn write_to(&self, name: &str, requests: Vec<&Request>) -> Vec<Written> {
        match self.find(name).await {
            Ok(queue) => batch::write(&Target { queue, delay: self.spec.delay }, &requests).await,
            Err(error) => vec![Err(error); requests.len()],
        }
    }
}

#[async_trait]
impl Output for Sender {
    async fn write(&self, batch: &[Arc<Request>]) -> Vec<Written> {
        let mut by_queue = BTreeMap::<&str, Vec<usize>>::new();
        for (index, request) in batch.iter().enumerate() {
            by_queue.entry(request.field(&self.spec.queue)).or_default().push(index);
        }
        let requests_at = |indexes: &[usize]| indexes.iter().map(|&index| &*batch[index]).collect();
        let written = join_all(by_queue.iter().map(|(name, indexes)| self.write_to(name, requests_at(indexes)))).await;
        let mut results = Vec::from_iter(by_queue.into_values().flatten().zip(written.into_iter().flatten()));
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}

struct Target {
    queue: Arc<Queue>,
    delay: Option<i32>,
}

#[async_trait]
impl Destination for Target {
    type Entry = SendMessageBatchRequestEntry;

    fn entry(&self, index: usize, request: &Request) -> Result<Self::Entry, Error> {
        entry::build(&self.queue, index, request, self.delay)
    }

    async fn send(&self, entries: Vec<Self::Entry>) -> Result<Vec<Written>, Error> {
        const ACTION: &str = "send to SQS";
        let ids = Vec::from_iter(entries.iter().map(|entry| entry.id.clone()));
        let call = self.queue.client.send_message_batch().queue_url(&self.queue.url).set_entries(Some(entries));
        let reply = call.send().await.map_err(|error| failure::call(ACTION, &error))?;
        let result_of = |id: &String| match reply.failed.iter().find(|failed| failed.id == *id) {
            Some(failed) => Err(failure::refusal(ACTION, &failed.code, failed.message(), failed.sender_fault)),
            None if reply.successful.iter().any(|sent| sent.id == *id) => Ok(None),
            None => batch::unanswered(),
        };
        Ok(ids.iter().map(result_of).collect())
    }
}
