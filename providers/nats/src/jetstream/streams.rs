//! Finds the stream that holds a subject, or makes one.

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_nats::ServerAddr;
use parking_lot::Mutex;
use pipe_api::Error;
use pipe_api::config::Fields;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::api::{Api, OtherFields};
use super::{MAX_NAME_LENGTH, declare_name};
use crate::connection::Server;
use crate::subject::{covers, is_wildcard};

/// Marks the streams that pipe made. It changes no other.
const DESCRIPTION: &str = "Made by pipe";
const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Deserialize)]
pub struct Stream {
    pub config: StreamConfig,
    /// Tells the stream from an earlier one of the same name.
    pub created: String,
}

#[derive(Deserialize, Serialize)]
pub struct StreamConfig {
    pub name: String,
    pub retention: String,
    #[serde(default)]
    pub subjects: Vec<String>,
    #[serde(default)]
    description: String,
    #[serde(flatten)]
    other: OtherFields,
}

/// What all the `nats_queue` blocks in use need stored.
///
/// A consumer reads one stream. Were the outputs `orders.new` and `orders.paid` to make a stream each,
/// the input `orders.*` could not read both, so whichever opens first makes the stream for all three.
#[derive(Default)]
pub struct Streams {
    needs: Mutex<Vec<Weak<Need>>>,
    changing: tokio::sync::Mutex<()>,
}

/// One block's need for a stream.
pub struct Need {
    streams: Arc<Streams>,
    servers: Vec<ServerAddr>,
    /// `None` when a template's statements decide the subject.
    pattern: Option<String>,
    name: Option<String>,
}

impl Streams {
    pub fn declare(self: &Arc<Self>, fields: &mut Fields<'_>, server: &Server, pattern: Option<String>) -> Arc<Need> {
        let name = declare_name(fields, "stream", "The stream's name; by default, the one that holds the subject.");
        fields.optional::<String>("cluster_id", "Accepted and unused: it belonged to NATS Streaming.");
        let need = Arc::new(Need { streams: self.clone(), servers: server.addresses.clone(), pattern, name });
        let mut needs = self.needs.lock();
        needs.retain(|need| need.strong_count() > 0);
        needs.push(Arc::downgrade(&need));
        need
    }
}

impl Need {
    /// The streams that hold some or all of the subject, once one has been made or widened if need be.
    pub async fn meet(self: &Arc<Self>, api: &Api) -> Result<Vec<Stream>, Error> {
        let _changing = self.streams.changing.lock().await;
        let mut found = self.find(api).await?;
        let widest = self.widest();
        // A leading wildcard would take in the server's own subjects, and everybody else's.
        let Some(pattern) = widest.pattern.as_deref().filter(|pattern| has_literal_start(pattern)) else {
            return Ok(found);
        };
        if found.is_empty() {
            let name = widest.name.clone().unwrap_or_else(|| name_for(pattern));
            found.push(match look_up(api, &name).await? {
                Some(stream) => stream,
                None => make(api, &name, pattern).await?,
            });
        }
        if let [stream] = found.as_mut_slice()
            && stream.config.description == DESCRIPTION
            && !self.is_met_by(stream)
        {
            *stream = widen(api, &mut stream.config, pattern).await?;
        }
        Ok(found)
    }

    /// Fails when `stream` can hold nothing of the subject, which only a `stream` field can bring about.
    pub async fn check(&self, api: &Api, stream: &Stream) -> Result<(), Error> {
        let (Some(pattern), config) = (&self.pattern, &stream.config) else { return Ok(()) };
        if self.is_met_by(stream) || names_holding(api, pattern).await?.contains(&config.name) {
            return Ok(());
        }
        Err(Error::permanent(format!(
            "the stream `{}` does not hold the subject in `queue`; add it to the stream's subjects, or set `stream` to another",
            config.name
        )))
    }

    async fn find(&self, api: &Api) -> Result<Vec<Stream>, Error> {
        let names = match &self.name {
            Some(name) => vec![name.clone()],
            None => names_holding(api, self.pattern.as_deref().unwrap_or(">")).await?,
        };
        let mut found = Vec::new();
        for name in names {
            found.extend(look_up(api, &name).await?);
        }
        Ok(found)
    }

    /// Whether `stream` is known to hold every subject that the block can give.
    pub fn is_covered_by(&self, stream: &Stream) -> bool {
        self.pattern.is_some() && self.is_met_by(stream)
    }

    fn is_met_by(&self, stream: &Stream) -> bool {
        let is_held = |pattern: &String| stream.config.subjects.iter().any(|subject| covers(subject, pattern));
        self.pattern.as_ref().is_none_or(is_held)
    }

    fn widest(self: &Arc<Self>) -> Arc<Self> {
        let needs: Vec<_> = self.streams.needs.lock().iter().filter_map(Weak::upgrade).collect();
        needs.into_iter().fold(self.clone(), |widest, other| if other.includes(&widest) { other } else { widest })
    }

    fn includes(&self, other: &Self) -> bool {
        let (Some(wide), Some(narrow)) = (&self.pattern, &other.pattern) else { return false };
        self.servers == other.servers
            && (other.name.is_none() || other.name == self.name)
            && has_literal_start(wide)
            && covers(wide, narrow)
    }
}

impl Stream {
    /// Whether it is filled from other streams, whose subjects it does not list.
    pub fn is_copy(&self) -> bool {
        ["mirror", "sources", "subject_transform"].iter().any(|field| self.config.other.contains_key(*field))
    }
}

fn has_literal_start(pattern: &str) -> bool {
    !pattern.split('.').next().is_some_and(is_wildcard)
}

/// `orders.*` gives `orders_ANY`.
fn name_for(pattern: &str) -> String {
    let spelled = pattern.replace('*', "ANY").replace('>', "ALL");
    spelled.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).take(MAX_NAME_LENGTH).collect()
}

async fn names_holding(api: &Api, pattern: &str) -> Result<Vec<String>, Error> {
    #[derive(Deserialize)]
    struct Names {
        streams: Option<Vec<String>>,
    }
    let names: Names = api.call("list the streams", "STREAM.NAMES".into(), &json!({ "subject": pattern })).await?;
    Ok(names.streams.unwrap_or_default())
}

async fn look_up(api: &Api, name: &str) -> Result<Option<Stream>, Error> {
    api.look_up("look up the stream", format!("STREAM.INFO.{name}")).await
}

async fn make(api: &Api, name: &str, pattern: &str) -> Result<Stream, Error> {
    let config = json!({
        "name": name,
        "description": DESCRIPTION,
        "subjects": [pattern],
        "storage": "file",
        "max_age": MAX_AGE.as_nanos(),
    });
    let stream = api.call("make a stream for `queue`", format!("STREAM.CREATE.{name}"), &config).await?;
    tracing::info!(stream = name, "made a JetStream stream that keeps messages for 7 days");
    Ok(stream)
}

async fn widen(api: &Api, config: &mut StreamConfig, pattern: &str) -> Result<Stream, Error> {
    config.subjects.retain(|subject| !covers(pattern, subject));
    config.subjects.push(pattern.to_owned());
    api.call("add the subject in `queue` to its stream", format!("STREAM.UPDATE.{}", config.name), config).await
}
