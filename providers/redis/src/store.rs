//! What is kept in Redis. A key holds a claim's marker while its message is delivered, then the value.

use std::borrow::Cow;
use std::time::Duration;

use pipe_api::{Claim, ClaimResult, Error, Store, async_trait};
use redis::{FromRedisValue, Script, ScriptInvocation};

use crate::link::Link;

/// Begins the marker of every version, and no stored value.
const MARKER_PREFIX: &str = "\0pipe-claim:";
const MARKER_VERSION: u32 = 1;
/// Redis does nothing else while a script runs.
const MAX_RENEWALS_AT_ONCE: usize = 512;

const CLAIM: &str = "
    local held = redis.call('GET', KEYS[1])
    if not held or held == ARGV[1] then
        redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
        return 'won'
    end
    return string.sub(held, 1, #ARGV[3]) == ARGV[3] and 'busy' or 'seen'";

const RENEW: &str = "
    for index, key in ipairs(KEYS) do
        if redis.call('GET', key) == ARGV[index + 1] then redis.call('PEXPIRE', key, ARGV[1]) end
    end";

const RELEASE: &str = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";

pub struct RedisStore {
    link: Link,
    claim: Script,
    renew: Script,
    release: Script,
}

impl RedisStore {
    pub fn new(link: Link) -> Self {
        Self { link, claim: Script::new(CLAIM), renew: Script::new(RENEW), release: Script::new(RELEASE) }
    }

    async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T, Error> {
        self.link.call(|mut connection| async move { script.invoke_async(&mut connection).await }).await
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn claim(&self, claim: &Claim, lease: Duration) -> Result<ClaimResult, Error> {
        let mut script = self.claim.key(&*claim.key);
        script.arg(marker(claim)).arg(millis(lease)).arg(MARKER_PREFIX);
        Ok(match self.run::<String>(&script).await?.as_str() {
            "won" => ClaimResult::Won,
            "seen" => ClaimResult::Seen,
            _ => ClaimResult::Busy,
        })
    }

    async fn renew(&self, claims: &[Claim], lease: Duration) -> Result<(), Error> {
        for claims in claims.chunks(MAX_RENEWALS_AT_ONCE) {
            let mut script = self.renew.arg(millis(lease));
            for claim in claims {
                script.key(&*claim.key).arg(marker(claim));
            }
            self.run::<()>(&script).await?;
        }
        Ok(())
    }

    async fn confirm(&self, claim: &Claim, value: &[u8], window: Duration) -> Result<(), Error> {
        let mut set = redis::cmd("SET");
        set.arg(&*claim.key).arg(&*unlike_a_marker(value)).arg("PX").arg(millis(window));
        self.link.call(|mut connection| async move { set.exec_async(&mut connection).await }).await
    }

    async fn release(&self, claim: &Claim) -> Result<(), Error> {
        self.run(self.release.key(&*claim.key).arg(marker(claim))).await
    }
}

fn marker(claim: &Claim) -> String {
    format!("{MARKER_PREFIX}{MARKER_VERSION}:{:032x}", claim.token)
}

/// A value can come from a message, and one that passed for a claim would stall every copy.
fn unlike_a_marker(value: &[u8]) -> Cow<'_, [u8]> {
    if value.starts_with(MARKER_PREFIX.as_bytes()) { [b"\0", value].concat().into() } else { value.into() }
}

/// Redis refuses an expiry of zero.
fn millis(duration: Duration) -> u64 {
    duration.as_millis().max(1) as u64
}
