//! Joining the group, and finding where reading begins and ends. Everything here blocks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pipe_api::Error;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult};

use super::group::{Group, Member};
use super::{KafkaInput, offsets};
use crate::health::Health;
use crate::{cluster, topic};

const JOIN_TIMEOUT: Duration = Duration::from_secs(60);

pub fn join(input: &KafkaInput, health: Arc<Health>) -> Result<Member, Error> {
    let mut member: Member = cluster::connect(&input.config, &input.defaults(), Group::new(health))?;
    let group = member.context().clone();
    let news = group.news.clone();
    member.set_nonempty_callback(move || news.notify_one());

    let failed = |error: KafkaError| {
        // The reason why a connection failed waits among the events. Records read here are not committed.
        member.poll(Duration::from_millis(10));
        while member.poll(Duration::ZERO).is_some_and(|polled| polled.is_err()) || group.take_served() {}
        group.health.explain("cannot start reading from Kafka", error)
    };

    let partitions = find_partitions(&member, input).map_err(failed)?;
    if !input.follows && partitions.count() == 0 {
        return Err(Error::permanent(format!("the topic `{}` does not exist; check `topic`", input.topics[0])));
    }
    if input.starts_at_latest || !input.follows {
        let ends = offsets::ends(&member, &partitions).map_err(failed)?;
        if !input.follows {
            group.end_at(&ends, &offsets::resume_points(&member, &partitions).map_err(failed)?);
        }
        if input.starts_at_latest {
            group.begin_at(offsets::of_unread_topics(&member, &ends).map_err(failed)?);
        }
    }
    member.subscribe(&input.topics.iter().map(String::as_str).collect::<Vec<_>>()).map_err(failed)?;
    await_beginning(&member).map_err(failed)?;
    Ok(member)
}

/// The partitions of those topics that exist.
fn find_partitions(member: &Member, input: &KafkaInput) -> KafkaResult<TopicPartitionList> {
    let deadline = Instant::now() + topic::CREATION_TIME;
    let mut partitions = TopicPartitionList::new();
    for name in &input.topics {
        // The subscription reports a missing topic, and picks it up once it is there.
        if let Some(count) = topic::partition_count(member.client(), name, deadline)? {
            partitions.add_partition_range(name, 0, count - 1);
        }
    }
    Ok(partitions)
}

/// Polls until the position of `start = "latest"` is stored. A poll ends with the rebalance that
/// stores it, so no record is taken here.
fn await_beginning(member: &Member) -> KafkaResult<()> {
    let deadline = Instant::now() + JOIN_TIMEOUT;
    while !member.context().has_begun()? {
        if Instant::now() > deadline {
            return Err(KafkaError::Subscription("the group did not admit this member in time".into()));
        }
        member.poll(Duration::from_millis(100));
    }
    Ok(())
}
