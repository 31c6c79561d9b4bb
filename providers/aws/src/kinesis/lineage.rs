//! A stream's shards, and which were split or merged from which.

use std::collections::{BTreeMap, BTreeSet};

use pipe_api::Error;

use super::stream::Stream;
use crate::failure;

/// Each listed shard with its parents. A shard is listed until its last record has expired.
#[derive(Default)]
pub struct Lineage(BTreeMap<String, Vec<String>>);

impl Lineage {
    pub async fn list(stream: &Stream) -> Result<Self, Error> {
        let mut lineage = Self::default();
        let mut call = stream.client.list_shards().set_stream_name(stream.name.clone());
        loop {
            let page = call.set_stream_arn(stream.arn.clone()).send().await;
            let page = page.map_err(|error| failure::call("list the Kinesis stream's shards", &error))?;
            for shard in page.shards.unwrap_or_default() {
                let parents = shard.parent_shard_id.into_iter().chain(shard.adjacent_parent_shard_id);
                lineage.0.insert(shard.shard_id, parents.collect());
            }
            let Some(token) = page.next_token else { return Ok(lineage) };
            call = stream.client.list_shards().next_token(token);
        }
    }

    /// The shards that are not done and whose parents all are, which keeps each key in order.
    pub fn readable(&self, is_done: impl Fn(&str) -> bool) -> Vec<&str> {
        let is_readable = |(id, parents): &(&String, &Vec<String>)| !is_done(id) && parents.iter().all(|p| is_done(p));
        self.0.iter().filter(is_readable).map(|(id, _)| id.as_str()).collect()
    }

    pub fn parents_of(&self, is_chosen: impl Fn(&str) -> bool) -> BTreeSet<&str> {
        self.0.iter().filter(|(id, _)| is_chosen(id)).flat_map(|(_, parents)| parents).map(String::as_str).collect()
    }

    /// Ids grow, so an unlisted one is either gone or newer than this list.
    pub fn has_expired(&self, shard: &str) -> bool {
        !self.0.contains_key(shard) && self.0.last_key_value().is_some_and(|(newest, _)| shard < newest.as_str())
    }

    /// Whether this list is known to be old: a shard that has ended always has children.
    pub fn lacks_children(&self, has_ended: impl Fn(&str) -> bool) -> bool {
        let parents = self.parents_of(|_| true);
        self.0.keys().any(|shard| has_ended(shard) && !parents.contains(shard.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merged_shard_waits_for_both_parents() {
        let shards = [("1", vec!["0"]), ("2", vec!["0"]), ("3", vec!["1", "2"])];
        let lineage = Lineage(shards.map(|(id, from)| (id.into(), from.into_iter().map(Into::into).collect())).into());
        let readable = |ended: &[&str]| lineage.readable(|id| ended.contains(&id) || lineage.has_expired(id));
        assert_eq!(readable(&[]), ["1", "2"]);
        assert_eq!(readable(&["1"]), ["2"]);
        assert_eq!(readable(&["1", "2"]), ["3"]);
        assert!(!lineage.has_expired("4"));
        assert!(lineage.lacks_children(|id| id == "3") && !lineage.lacks_children(|id| id == "1"));
    }
}
