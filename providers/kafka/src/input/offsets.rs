//! Questions to the cluster about offsets. Each blocks.

use std::collections::HashSet;

use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{Offset, TopicPartitionList};

use super::group::Member;
use crate::cluster::REQUEST_TIMEOUT;

/// The offset of an entry, unless it has none or a symbolic one.
pub fn of(entry: &TopicPartitionListElem<'_>) -> Option<i64> {
    entry.offset().to_raw().filter(|offset| *offset >= 0)
}

pub fn lookup(list: &TopicPartitionList, topic: &str, partition: i32) -> Option<i64> {
    of(&list.find_partition(topic, partition)?)
}

/// The offset after the last record that can be read now.
pub fn ends(member: &Member, partitions: &TopicPartitionList) -> KafkaResult<TopicPartitionList> {
    resolve(member, partitions, Offset::End)
}

/// Where the group would go on: at its committed offset, or at the oldest record if that is later.
pub fn resume_points(member: &Member, partitions: &TopicPartitionList) -> KafkaResult<TopicPartitionList> {
    let committed = committed(member, partitions)?;
    let points = resolve(member, partitions, Offset::Beginning)?;
    for mut point in points.elements() {
        let offset = lookup(&committed, point.topic(), point.partition()).max(of(&point));
        point.set_offset(offset.map_or(Offset::Invalid, Offset::Offset))?;
    }
    Ok(points)
}

/// The entries of those topics for which the group has committed nothing at all.
pub fn of_unread_topics(member: &Member, list: &TopicPartitionList) -> KafkaResult<TopicPartitionList> {
    let committed = committed(member, list)?;
    let committed = committed.elements();
    let read: HashSet<&str> = committed.iter().filter(|entry| of(entry).is_some()).map(|entry| entry.topic()).collect();
    let mut unread = TopicPartitionList::new();
    for entry in list.elements().iter().filter(|entry| !read.contains(entry.topic())) {
        unread.add_partition_offset(entry.topic(), entry.partition(), entry.offset())?;
    }
    Ok(unread)
}

/// How many offsets of these partitions the group has yet to commit.
pub fn lag(member: &Member, partitions: &TopicPartitionList) -> KafkaResult<u64> {
    let points = resume_points(member, partitions)?;
    let behind = |end: &TopicPartitionListElem<'_>| {
        u64::try_from(of(end)? - lookup(&points, end.topic(), end.partition())?).ok()
    };
    Ok(ends(member, partitions)?.elements().iter().filter_map(behind).sum())
}

pub fn committed(member: &Member, partitions: &TopicPartitionList) -> KafkaResult<TopicPartitionList> {
    ask(partitions, Offset::Invalid, |list| member.committed_offsets(list, REQUEST_TIMEOUT))
}

fn resolve(member: &Member, partitions: &TopicPartitionList, symbol: Offset) -> KafkaResult<TopicPartitionList> {
    ask(partitions, symbol, |list| member.offsets_for_times(list, REQUEST_TIMEOUT))
}

fn ask(
    partitions: &TopicPartitionList,
    offset: Offset,
    request: impl FnOnce(TopicPartitionList) -> KafkaResult<TopicPartitionList>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = partitions.clone();
    if list.count() > 0 {
        list.set_all_offsets(offset)?;
        list = request(list)?;
        list.elements().iter().try_for_each(TopicPartitionListElem::error)?;
    }
    Ok(list)
}
