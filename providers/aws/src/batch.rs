//! Sends those messages of a batch that the destination can hold, in one call.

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
    let (mut indexes, mut entries) = (Vec::with_capacity(requests.len()), Vec::with_capacity(requests.len()));
    for (index, request) in requests.iter().enumerate() {
        match destination.entry(index, request) {
            Ok(entry) => {
                indexes.push(index);
                entries.push(entry);
            }
            Err(error) => results[index] = Err(error),
        }
    }
    if !entries.is_empty() {
        let answers = destination.send(entries).await.unwrap_or_else(|error| vec![Err(error.shared()); indexes.len()]);
        let mut answers = answers.into_iter();
        indexes.into_iter().for_each(|index| results[index] = answers.next().unwrap_or_else(unanswered));
    }
    results
}

pub fn unanswered() -> Written {
    Err(Error::transient("the service's answer does not mention this message"))
}
