//! Gets each partition's offset and metadata committed.
//!
//! librdkafka commits what is stored with it: on a timer if the offset has risen, and when it gives up
//! the partition. Metadata that changes under the same offset has to be committed from here.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{Offset, TopicPartitionList};

use super::delivery::Commit;
use super::group::Member;
use super::offsets;
use super::partition::Partition;
use crate::native;

/// What the client and the broker have been told about one partition.
#[derive(Default)]
pub struct Told {
    /// The last commit handed to the client, with the revision that it was made from.
    stored: Option<(u64, Commit)>,
    /// The last offset that the broker took.
    confirmed: Option<u64>,
}

#[derive(Default)]
pub struct Committer {
    is_metadata_refused: AtomicBool,
}

impl Committer {
    /// Hands the client what has changed.
    pub fn store<'a>(&self, member: &Member, partitions: impl Iterator<Item = &'a Partition>) {
        let (mut changed, mut not_risen) = (TopicPartitionList::new(), TopicPartitionList::new());
        for partition in partitions {
            let (delivery, mut told) = (partition.delivery.lock(), partition.told.lock());
            if told.stored.as_ref().is_some_and(|(revision, _)| *revision == delivery.revision()) {
                continue;
            }
            let Some(commit) = delivery.commit(!self.is_metadata_refused.load(Relaxed)) else { continue };
            let last = told.stored.take().map(|(_, last)| last);
            if last.as_ref() != Some(&commit) {
                add(&mut changed, partition, &commit);
                if last.is_none_or(|last| commit.offset <= last.offset) {
                    add(&mut not_risen, partition, &commit);
                }
            }
            told.stored = Some((delivery.revision(), commit));
        }
        if changed.count() > 0
            && let Err(error) = member.store_offsets(&changed)
        {
            tracing::debug!(kafka = member.context().health.name, "an offset was not stored: {error}");
        }
        send(member, &not_risen);
    }

    /// The last commits of partitions that we are about to give up. There is no time to try again, so
    /// a new offset first goes alone, in case its metadata is refused.
    pub fn store_last<'a>(&self, member: &Member, partitions: impl Iterator<Item = &'a Partition> + Clone) {
        self.store(member, partitions.clone());
        let (mut bare, mut whole) = (TopicPartitionList::new(), TopicPartitionList::new());
        for partition in partitions {
            let Told { stored: Some((_, commit)), confirmed } = &*partition.told.lock() else { continue };
            if commit.metadata.is_some() && *confirmed != Some(commit.offset) {
                add(&mut bare, partition, &Commit { offset: commit.offset, metadata: None });
            }
            add(&mut whole, partition, commit);
        }
        send(member, &bare);
        send(member, &whole);
    }

    /// Takes the broker's answer for one partition. What has failed is stored again.
    pub fn note(
        &self,
        name: &str,
        partition: &Partition,
        result: &KafkaResult<()>,
        entry: &TopicPartitionListElem<'_>,
    ) {
        let Some(offset) = offsets::of(entry) else { return };
        let mut told = partition.told.lock();
        let Err(error) = entry.error().and(result.clone()) else {
            told.confirmed = Some(offset.unsigned_abs());
            return;
        };
        told.stored = None;
        if is_about_metadata(&error) && !self.is_metadata_refused.swap(true, Relaxed) {
            tracing::warn!(
                kafka = name,
                "the broker refuses commit metadata ({error}), so a restart or a rebalance repeats the records \
                 after an unfinished one; set its `offset.metadata.max.bytes` to at least 4096, and restart"
            );
        }
    }
}

fn is_about_metadata(error: &KafkaError) -> bool {
    matches!(error.rdkafka_error_code(), Some(Code::OffsetMetadataTooLarge | Code::InvalidCommitOffsetSize))
}

fn add(list: &mut TopicPartitionList, partition: &Partition, commit: &Commit) {
    let mut entry = list.add_partition(&partition.topic, partition.number);
    // Only a negative offset is refused.
    let _ = entry.set_offset(Offset::Offset(commit.offset.cast_signed()));
    if let Some(metadata) = &commit.metadata {
        entry.set_metadata(metadata);
    }
}

/// Partitions that were taken from us may have moved on with another member.
fn send(member: &Member, list: &TopicPartitionList) {
    if list.count() > 0 && !member.assignment_lost() {
        native::commit(member.client(), list);
    }
}
