//! Topic names, and finding a topic in the cluster.

use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};

use crate::cluster::REQUEST_TIMEOUT;

pub const NAME_RULE: &str = "a topic's name is 1 to 249 letters, digits, `.`, `_` and `-`";

/// How long a broker that makes topics on first use is given to do so.
pub const CREATION_TIME: Duration = Duration::from_secs(3);

pub fn is_valid_name(name: &str) -> bool {
    (1..=249).contains(&name.len())
        && !matches!(name, "." | "..")
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// How many partitions `topic` has; `None` when it still does not exist at `deadline`. Blocks.
pub fn partition_count(
    client: &Client<impl ClientContext>,
    topic: &str,
    deadline: Instant,
) -> KafkaResult<Option<i32>> {
    loop {
        let metadata = client.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?;
        if let Some(found) = metadata.topics().first() {
            match found.error().map(Code::from) {
                None if !found.partitions().is_empty() => return Ok(Some(found.partitions().len() as i32)),
                None | Some(Code::UnknownTopicOrPartition) => {}
                Some(Code::LeaderNotAvailable) if Instant::now() < deadline => {}
                Some(code) => return Err(KafkaError::MetadataFetch(code)),
            }
        }
        if Instant::now() >= deadline {
            return Ok(None);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}
