use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use crate::{Context, Error};

/// A configured dedupe store that has not touched the outside world yet.
#[async_trait]
pub trait StoreSpec: Send + Sync {
    /// Succeeds although the server is down: each call then fails quickly, until it is back.
    async fn open(&self, context: &Context) -> Result<Box<dyn Store>, Error>;
}

/// Dedupe keys that replicas share. Many calls run at once.
#[async_trait]
pub trait Store: Send + Sync {
    /// Takes the key for `lease`, unless it is seen or claimed under another token.
    async fn claim(&self, claim: &Claim, lease: Duration) -> Result<ClaimResult, Error>;

    /// Extends those claims that are still ours.
    async fn renew(&self, claims: &[Claim], lease: Duration) -> Result<(), Error>;

    /// Marks the key as seen for `window`.
    async fn confirm(&self, claim: &Claim, value: &[u8], window: Duration) -> Result<(), Error>;

    /// Frees the key if the claim is still ours.
    async fn release(&self, claim: &Claim) -> Result<(), Error>;
}

#[derive(Clone, Debug)]
pub struct Claim {
    /// `PREFIX:KEY`.
    pub key: Bytes,
    /// Tells this claim from any other on the same key.
    pub token: u128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimResult {
    Won,
    /// A copy has been delivered.
    Seen,
    /// A copy is being delivered; its outcome decides.
    Busy,
}
