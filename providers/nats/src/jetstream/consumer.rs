//! The durable consumer, in which the server keeps an input's position.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pipe_api::config::Fields;
use pipe_api::{Error, Redrive};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::api::{Api, OtherFields};
use super::streams::{Need, Stream};
use super::{declare_name, is_name};
use crate::subject::covers;

#[derive(Clone)]
pub struct Durable {
    subject: String,
    name: String,
    ack_wait: Duration,
    /// `ack_wait` was written out, and so replaces that of a consumer that exists.
    insists_on_ack_wait: bool,
    starts_at_latest: bool,
}

impl Durable {
    pub fn declare(fields: &mut Fields<'_>, subject: String) -> Self {
        let name = declare_name(fields, "durable", "The consumer that replicas share; by default, the input's name.");
        if name.is_none() && !is_name(fields.name()) {
            fields.invalid("durable", "this input's name cannot name a JetStream consumer; set `durable`");
        }
        let help = "How long the server waits for a gateway that has died before it delivers its messages again.";
        Self {
            subject,
            name: name.unwrap_or_else(|| fields.name().to_owned()),
            ack_wait: fields.positive("ack_wait", "10s", help),
            insists_on_ack_wait: fields.has("ack_wait"),
            starts_at_latest: pipe_api::declare_start(fields, "Where a new consumer starts."),
        }
    }
}

#[derive(Deserialize)]
pub struct ConsumerInfo {
    pub config: ConsumerConfig,
    /// Delivered and not acknowledged, to any replica.
    pub num_ack_pending: usize,
    /// Not delivered yet.
    pub num_pending: u64,
    delivered: Position,
    ack_floor: Position,
}

#[derive(Deserialize)]
struct Position {
    stream_seq: u64,
}

/// Durations are in nanoseconds.
#[derive(Deserialize, Serialize)]
pub struct ConsumerConfig {
    #[serde(default)]
    ack_wait: u64,
    #[serde(flatten)]
    other: OtherFields,
}

impl ConsumerConfig {
    pub fn ack_wait(&self) -> Duration {
        Duration::from_nanos(self.ack_wait)
    }

    /// JetStream has no dead-letter queue: past `max_deliver` it only stops delivering the message.
    pub fn redrive(&self) -> Option<Redrive> {
        let max_deliveries = self.limit("max_deliver").try_into().ok()?;
        Some(Redrive { max_deliveries, dead_letters: false })
    }

    /// A limit that the consumer's owner has set.
    pub fn limit(&self, field: &str) -> usize {
        self.other.get(field).and_then(|limit| limit.as_u64()).filter(|limit| *limit > 0).unwrap_or(u64::MAX) as usize
    }

    fn text(&self, field: &str) -> Option<&str> {
        self.other.get(field)?.as_str()
    }
}

/// One life of a stream. A stream that is deleted and made again numbers its messages anew.
#[derive(Clone, PartialEq, Eq)]
pub struct Incarnation {
    pub stream: String,
    created: String,
}

#[derive(Clone)]
struct Bookmark {
    incarnation: Arc<Incarnation>,
    /// Everything up to this sequence number is acknowledged.
    done: u64,
}

pub struct Consumer {
    pub api: Api,
    durable: Durable,
    need: Arc<Need>,
    /// Where to go on should the consumer be deleted.
    bookmark: Mutex<Option<Bookmark>>,
}

impl Consumer {
    pub fn new(api: Api, durable: Durable, need: Arc<Need>) -> Self {
        Self { api, durable, need, bookmark: Mutex::new(None) }
    }

    /// The stream that the consumer was last found on.
    pub fn incarnation(&self) -> Option<Arc<Incarnation>> {
        self.bookmark.lock().as_ref().map(|bookmark| bookmark.incarnation.clone())
    }

    /// The management subject for doing `operation` with this consumer.
    pub fn subject(&self, operation: &str, stream: &str) -> String {
        format!("CONSUMER.{operation}.{stream}.{}", self.durable.name)
    }

    /// Finds the stream and the consumer, making whichever is missing.
    pub async fn attach(&self) -> Result<(Arc<Incarnation>, ConsumerInfo), Error> {
        let stream = self.stream().await?;
        let found = Incarnation { stream: stream.config.name.clone(), created: stream.created.clone() };
        let earlier = self.bookmark.lock().clone();
        let is_first_time = earlier.is_none();
        let bookmark = earlier.filter(|bookmark| *bookmark.incarnation == found);
        let info = match self.look_up(&found.stream).await? {
            Some(info) => self.adopt(&stream, info).await?,
            None => self.make(&stream, bookmark.as_ref(), is_first_time).await?,
        };
        let mut bookmark = bookmark.unwrap_or(Bookmark { incarnation: Arc::new(found), done: 0 });
        bookmark.advance(&info);
        Ok((self.bookmark.lock().insert(bookmark).incarnation.clone(), info))
    }

    /// Asks how the consumer stands; `None` when it is gone.
    pub async fn refresh(&self) -> Result<Option<ConsumerInfo>, Error> {
        let Some(incarnation) = self.incarnation() else { return Ok(None) };
        let info = self.look_up(&incarnation.stream).await?;
        if let (Some(info), Some(bookmark)) = (&info, self.bookmark.lock().as_mut())
            && bookmark.incarnation == incarnation
        {
            bookmark.advance(info);
        }
        Ok(info)
    }

    async fn stream(&self) -> Result<Stream, Error> {
        let [stream] = <[Stream; 1]>::try_from(self.need.meet(&self.api).await?).map_err(|found| {
            let names: Vec<_> = found.iter().map(|stream| stream.config.name.as_str()).collect();
            Error::permanent(match names.as_slice() {
                [] => "no stream holds the subject in `queue`, and none is made for a leading wildcard; make one".into(),
                _ => format!(
                    "the subject in `queue` spans the streams {}; choose one with `stream`, and read each with an input of its own",
                    names.join(", ")
                ),
            })
        })?;
        if !stream.is_copy() {
            self.need.check(&self.api, &stream).await?;
        }
        Ok(stream)
    }

    async fn look_up(&self, stream: &str) -> Result<Option<ConsumerInfo>, Error> {
        self.api.look_up("look up the consumer", self.subject("INFO", stream)).await
    }

    async fn make(
        &self,
        stream: &Stream,
        bookmark: Option<&Bookmark>,
        is_first_time: bool,
    ) -> Result<ConsumerInfo, Error> {
        let (policy, sequence) = match bookmark {
            // A work queue holds only what is left to do, and allows no other start.
            _ if stream.config.retention == "workqueue" => ("all", None),
            Some(bookmark) => ("by_start_sequence", Some(bookmark.done + 1)),
            None if is_first_time && self.durable.starts_at_latest => ("new", None),
            None => ("all", None),
        };
        let config = json!({
            "durable_name": self.durable.name,
            "filter_subject": self.durable.subject,
            "deliver_policy": policy,
            "opt_start_seq": sequence,
            "ack_policy": "explicit",
            "ack_wait": self.durable.ack_wait.as_nanos() as u64,
            // Each replica's window is the bound. The server's default of 1,000 is shared by all of
            // them and counts messages that were handed back, so that a few bad ones would stop the rest.
            "max_ack_pending": -1,
        });
        self.store("make the consumer", stream, config).await
    }

    /// Takes a consumer as it is, unless reading it would lose messages or bring the wrong ones.
    async fn adopt(&self, stream: &Stream, mut info: ConsumerInfo) -> Result<ConsumerInfo, Error> {
        let Durable { subject, ack_wait, insists_on_ack_wait, .. } = &self.durable;
        let config = &mut info.config;
        let reads_our_subject = match config.text("filter_subject") {
            Some(filter) => filter == subject,
            None if config.other.contains_key("filter_subjects") => config.other["filter_subjects"] == json!([subject]),
            None => stream.config.subjects.iter().all(|held| covers(subject, held)),
        };
        let flaws = [
            (config.text("deliver_subject").is_some(), "is a push consumer"),
            (config.text("ack_policy") != Some("explicit"), "does not take explicit acknowledgements"),
            (config.other.contains_key("headers_only"), "delivers no bodies"),
            (!reads_our_subject, "reads another subject than `queue`"),
        ];
        if let Some((_, flaw)) = flaws.iter().find(|(applies, _)| *applies) {
            return Err(Error::permanent(format!(
                "the consumer that `durable` names exists on the stream `{}` and {flaw}; choose another name, or delete it",
                stream.config.name
            )));
        }
        if !insists_on_ack_wait || config.ack_wait() == *ack_wait {
            return Ok(info);
        }
        config.ack_wait = ack_wait.as_nanos() as u64;
        self.store("change the consumer's `ack_wait`", stream, config).await
    }

    async fn store(&self, purpose: &str, stream: &Stream, config: impl Serialize) -> Result<ConsumerInfo, Error> {
        let body = json!({ "stream_name": stream.config.name, "config": config });
        self.api.call(purpose, self.subject("DURABLE.CREATE", &stream.config.name), &body).await
    }
}

impl Bookmark {
    fn advance(&mut self, info: &ConsumerInfo) {
        let done = if info.num_ack_pending == 0 { &info.delivered } else { &info.ack_floor };
        self.done = self.done.max(done.stream_seq);
    }
}
