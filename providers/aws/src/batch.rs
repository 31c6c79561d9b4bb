//! Sends a batch so that a message that the destination cannot hold fails alone.

use pipe_api::{Error, Request, Written, async_trait};

/// A queue or stream that takes many entries in one call and answers for each.
#[async_trait]
pub trait Destination: Sync {
    type Entry: Send;

    /// Checks the request against the destination's limits. `index` is its place in the results.
    fn entry(&self, index: usize, request: &Request) -> Result<Self::Entry, Error>;

    /// Returns results in the order of `entries`.
    async fn send(&self, entries: Vec<Self::Entry>) -> Result<Vec<Written>, Error>;
}

/// Returns one result for each request, in order.
pub async fn write(destination: &impl Destination, requests: &[&Request]) -> Vec<Written> {
    let mut results = vec![Ok(None); requests.len()];
    let mut calls = vec![Vec::from_iter(0..requests.len())];
    while let Some(mut indexes) = calls.pop() {
        let mut entries = Vec::with_capacity(indexes.len());
        indexes.retain(|&index| {
            let entry = destination.entry(index, requests[index]);
            entry.map(|entry| entries.push(entry)).map_err(|error| results[index] = Err(error)).is_ok()
        });
        if entries.is_empty() {
            continue;
        }
        match destination.send(entries).await {
            Ok(answers) => {
                let mut answers = answers.into_iter();
                indexes.iter().for_each(|&index| results[index] = answers.next().unwrap_or_else(unanswered));
            }
            // One entry broke a rule that we do not know and took the call with it; halving finds it.
            Err(error) if !error.is_transient() && indexes.len() > 1 => {
                calls.push(indexes.split_off(indexes.len() / 2));
                calls.push(indexes);
            }
            Err(error) => indexes.iter().for_each(|&index| results[index] = Err(error.clone())),
        }
    }
    results
}

pub fn unanswered() -> Written {
    Err(Error::transient("the service's answer does not mention this message"))
}
