//! Fetches one shard's records, page after page.

use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_sdk_kinesis::error::ProvideErrorMetadata;
use aws_sdk_kinesis::operation::get_records::GetRecordsOutput;
use aws_sdk_kinesis::primitives::DateTime;
use aws_sdk_kinesis::types::ShardIteratorType::{AfterSequenceNumber, AtSequenceNumber, AtTimestamp, TrimHorizon};
use pipe_api::Error;
use tokio::time::sleep_until;

use super::checkpoint::Checkpoint;
use super::input::Shared;
use super::shard::Shard;
use crate::failure;

/// A shard serves five calls a second, to all of its readers together.
pub const BUSY_INTERVAL: Duration = Duration::from_millis(200);
/// The wait after a call that was throttled or failed.
const REST: Duration = Duration::from_secs(1);

/// Reads `shard` to its end, or until it is stopped.
pub async fn fetch(shared: Arc<Shared>, shard: Arc<Shard>) {
    let mut iterator = None;
    while let Some(slot) = shared.feed.slot(shard.lane).await
        && !shard.is_stopped()
    {
        let asked = Instant::now();
        let page = get_page(&shared, &shard, &mut iterator).await;
        shared.health.note(&shard.id, &page);
        let next_call = match page {
            Ok(Some(GetRecordsOutput { records, next_shard_iterator, millis_behind_latest, .. })) => {
                let behind = Duration::from_millis(millis_behind_latest.unwrap_or(0).max(0).unsigned_abs());
                let is_caught_up = records.is_empty() && behind.is_zero();
                let has_moved_on = records.len() > 1;
                shard.note_lag(behind, Some(Instant::now()));
                if !shared.feed.offer(&shard, records).await {
                    iterator = None;
                    continue;
                }
                shard.note_lag(behind, None);
                iterator = next_shard_iterator;
                if iterator.is_none() {
                    shard.drain();
                    return shared.shard_ended.notify_one();
                }
                // A new iterator makes the next page overlap this one, which shows that nothing has expired.
                iterator.take_if(|_| has_moved_on && shard.is_catching_up());
                asked + if is_caught_up { shared.poll_interval } else { BUSY_INTERVAL }
            }
            Ok(None) | Err(_) => Instant::now() + REST,
        };
        drop(slot);
        sleep_until(next_call.into()).await;
    }
}

/// `None` when the call only needs making again.
async fn get_page(
    shared: &Shared,
    shard: &Shard,
    iterator: &mut Option<String>,
) -> Result<Option<GetRecordsOutput>, Error> {
    if iterator.is_none() {
        *iterator = get_iterator(shared, shard).await?;
    }
    let call = shared.stream.client.get_records().set_stream_arn(shared.stream.arn.clone());
    match call.set_shard_iterator(iterator.clone()).send().await {
        Ok(page) => Ok(Some(page)),
        Err(error) if failure::is_throttled(&error) => Ok(None),
        Err(error) => {
            *iterator = None;
            // Iterators last five minutes, which any long stall outlives.
            let has_expired = error.code() == Some("ExpiredIteratorException");
            if has_expired { Ok(None) } else { Err(failure::call(&format!("read {}", shard.id), &error)) }
        }
    }
}

async fn get_iterator(shared: &Shared, shard: &Shard) -> Result<Option<String>, Error> {
    let stream = &shared.stream;
    let call = stream.client.get_shard_iterator().shard_id(&shard.id);
    let call = match shard.next_to_read() {
        Checkpoint::Oldest | Checkpoint::Ended => call.shard_iterator_type(TrimHorizon),
        Checkpoint::Since(millis) => call.shard_iterator_type(AtTimestamp).timestamp(DateTime::from_millis(millis)),
        Checkpoint::At(position, _) => {
            call.shard_iterator_type(AtSequenceNumber).starting_sequence_number(&*position.sequence)
        }
        Checkpoint::After(position) => {
            // An aggregate may be partly read: it is fetched again, and the shard admits only the rest.
            let kind = if position.sub_sequence.is_some() { AtSequenceNumber } else { AfterSequenceNumber };
            call.shard_iterator_type(kind).starting_sequence_number(&*position.sequence)
        }
    };
    let reply = call.set_stream_name(stream.name.clone()).set_stream_arn(stream.arn.clone()).send().await;
    Ok(reply.map_err(|error| failure::call(&format!("start reading {}", shard.id), &error))?.shard_iterator)
}
