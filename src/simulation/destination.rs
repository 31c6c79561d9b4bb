//! The simulated outputs, one of each kind that the engine tells apart, and a shared dedupe store.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pipe_api::{
    Claim, ClaimResult, Context, Error, Output, OutputSpec, OutputTraits, Reply, Request, Store, StoreSpec, Written,
    async_trait,
};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::source::{Flaw, Item};
use super::world::{World, with};

/// The first four take actions. All but `dead` have a destination for each tenant.
pub const OUTPUTS: [&str; 6] = ["single", "joined", "ordered", "unordered", "lookup", "dead"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Condition {
    #[default]
    Well,
    Slow,
    /// One call in six gets 503.
    Flaky,
    /// Every call gets 503.
    Busy,
    /// Every call gets 500.
    Broken,
    Unreachable,
    Hanging,
    Limited(Limiter),
}

/// It answers 429 past `rate` messages a second, from a bucket of `burst` or, with none, in each whole second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limiter {
    pub rate: f64,
    pub burst: Option<f64>,
    pub retry_after: Option<Duration>,
}

impl Condition {
    pub const ALL: [Self; 8] = [
        Self::Well,
        Self::Well,
        Self::Slow,
        Self::Flaky,
        Self::Busy,
        Self::Unreachable,
        Self::Hanging,
        Self::Limited(Limiter { rate: 10.0, burst: Some(8.0), retry_after: Some(Duration::from_secs(1)) }),
    ];
}

/// What a request's body says.
#[derive(Clone, Debug, Deserialize)]
pub struct Sent {
    pub pipe: String,
    /// An action's role, or `lookup`, `after` or `dead`.
    pub step: String,
    pub item: Item,
}

pub struct Call {
    pub at: Instant,
    pub output: usize,
    pub is_refused: bool,
}

#[derive(Default)]
pub struct Destinations {
    outputs: [Condition; OUTPUTS.len()],
    tenants: HashMap<u32, Condition>,
    /// The limiter's tokens, when they were counted, and when it was first called.
    bucket: Option<(f64, Instant, Instant)>,
    pub calls: Vec<Call>,
    /// How many engines have stopped.
    life: u32,
    claims: HashMap<Bytes, Option<(u128, Instant)>>,
}

impl Destinations {
    pub fn set_output(&mut self, output: usize, condition: Condition) {
        self.outputs[output] = condition;
    }

    pub fn set_tenant(&mut self, tenant: u32, condition: Condition) {
        self.tenants.insert(tenant, condition);
    }

    pub fn heal_outputs(&mut self) {
        self.outputs = Default::default();
    }

    pub fn heal_tenants(&mut self) {
        self.tenants.clear();
    }

    pub fn cut_calls(&mut self) {
        self.life += 1;
    }

    fn condition(&self, output: usize, sent: &Sent) -> Condition {
        let of_tenant = self.tenants.get(&sent.item.tenant()).filter(|_| OUTPUTS[output] != "dead");
        *of_tenant.unwrap_or(&self.outputs[output])
    }

    fn admit(&mut self, limiter: Limiter) -> bool {
        let (now, full) = (Instant::now(), limiter.burst.unwrap_or(limiter.rate));
        let (tokens, counted_at, began) = self.bucket.get_or_insert((full, now, now));
        *tokens = match limiter.burst {
            Some(_) => full.min(*tokens + (now - *counted_at).as_secs_f64() * limiter.rate),
            None if (now - *began).as_secs() > (*counted_at - *began).as_secs() => full,
            None => *tokens,
        };
        let is_admitted = *tokens >= 1.0;
        (*tokens, *counted_at) = (*tokens - f64::from(u8::from(is_admitted)), now);
        is_admitted
    }

    fn verdict(&mut self, output: usize, sent: &Sent) -> Result<(), Error> {
        let status =
            |status| Err(Error::new(pipe_api::ErrorKind::of_status(status), status).with_reply(status, Bytes::new()));
        match (self.condition(output, sent), sent.item.flaw) {
            (Condition::Flaky, _) if fastrand::u8(..6) == 0 => status(503),
            (Condition::Busy, _) => status(503),
            (Condition::Broken, _) => status(500),
            (Condition::Unreachable | Condition::Hanging, _) => Err(Error::outage("no connection")),
            (Condition::Limited(limiter), _) if !self.admit(limiter) => {
                status(429).map_err(|error: Error| error.with_retry_after(limiter.retry_after))
            }
            (_, Flaw::Refused) if sent.step.starts_with("role") => status(400),
            (_, Flaw::Poison) if sent.step.starts_with("role") => status(500),
            _ => Ok(()),
        }
    }
}

/// An index into [`OUTPUTS`].
#[derive(Clone, Copy)]
pub struct Simulated(pub usize);

impl Simulated {
    fn answer(self, world: &mut World, batch: &[Arc<Request>], sent: &[Sent]) -> Vec<Written> {
        let traits = self.traits();
        let mut verdicts = Vec::new();
        for sent in sent {
            verdicts.push(world.destinations.verdict(self.0, sent));
            if traits.keeps_order && verdicts.last().is_some_and(Result::is_err) {
                break;
            }
        }
        if let Some(Err(error)) = verdicts.last().filter(|_| traits.joins) {
            verdicts = vec![Err(error.clone().shared()); sent.len()];
        }
        let is_refused = verdicts.iter().any(Result::is_err);
        world.destinations.calls.push(Call { at: Instant::now(), output: self.0, is_refused });
        let land = |(verdict, (request, sent)): (Result<(), Error>, (&Arc<Request>, &Sent))| {
            verdict?;
            world.ledger.land(sent, self.0);
            Ok(request.wants_reply.then(|| Reply { body: request.body.clone(), ..Reply::default() }))
        };
        verdicts.into_iter().zip(batch.iter().zip(sent)).map(land).collect()
    }
}

#[async_trait]
impl OutputSpec for Simulated {
    fn traits(&self) -> OutputTraits {
        let timeout = Some(Duration::from_secs(3));
        let base = OutputTraits { uses_id: true, concurrency: 4, timeout, ..OutputTraits::default() };
        match OUTPUTS[self.0] {
            "joined" => {
                OutputTraits { max_count: 5, joins: true, keeps_order: true, linger: Duration::from_millis(20), ..base }
            }
            "ordered" => OutputTraits { max_count: 16, keeps_order: true, concurrency: 1, ..base },
            "unordered" => OutputTraits { max_count: 6, ..base },
            _ => OutputTraits { replies: true, ..base },
        }
    }

    async fn open(&self, _: &Context) -> Result<Box<dyn Output>, Error> {
        Ok(Box::new(Open { output: *self, life: with(|world| world.destinations.life) }))
    }
}

struct Open {
    output: Simulated,
    life: u32,
}

#[async_trait]
impl Output for Open {
    async fn write(&self, batch: &[Arc<Request>]) -> Vec<Written> {
        let (output, traits) = (self.output, self.output.traits());
        let sent: Vec<Sent> = batch.iter().map(|request| serde_json::from_slice(&request.body).unwrap()).collect();
        let conditions: Vec<Condition> = with(|world| {
            world.ledger.begin_call(&world.source, batch, &sent, &traits);
            sent.iter().map(|sent| world.destinations.condition(output.0, sent)).collect()
        });
        // A call that carries several tenants' requests has an answer for each.
        if conditions.iter().all(|condition| *condition == Condition::Hanging) {
            return std::future::pending().await;
        }
        sleep(Duration::from_millis(if conditions.contains(&Condition::Slow) { 600 } else { fastrand::u64(..6) }))
            .await;
        with(|world| match world.destinations.life == self.life {
            true => output.answer(world, batch, &sent),
            false => vec![Err(Error::outage("the process has gone")); batch.len()],
        })
    }
}

#[derive(Clone, Copy)]
pub struct SharedStore;

#[async_trait]
impl StoreSpec for SharedStore {
    async fn open(&self, _: &Context) -> Result<Box<dyn Store>, Error> {
        Ok(Box::new(Self))
    }
}

impl SharedStore {
    async fn call<T>(change: impl FnOnce(&mut HashMap<Bytes, Option<(u128, Instant)>>) -> T) -> Result<T, Error> {
        sleep(Duration::from_millis(1)).await;
        Ok(with(|world| change(&mut world.destinations.claims)))
    }
}

#[async_trait]
impl Store for SharedStore {
    async fn claim(&self, claim: &Claim, lease: Duration) -> Result<ClaimResult, Error> {
        Self::call(|claims| match claims.get(&claim.key) {
            Some(None) => ClaimResult::Seen,
            Some(Some((_, until))) if *until > Instant::now() => ClaimResult::Busy,
            _ => {
                claims.insert(claim.key.clone(), Some((claim.token, Instant::now() + lease)));
                ClaimResult::Won
            }
        })
        .await
    }

    async fn renew(&self, renewed: &[Claim], lease: Duration) -> Result<(), Error> {
        Self::call(|claims| {
            let ours =
                claims.values_mut().flatten().filter(|(token, _)| renewed.iter().any(|claim| claim.token == *token));
            ours.for_each(|(_, until)| *until = Instant::now() + lease);
        })
        .await
    }

    async fn confirm(&self, claim: &Claim, _: &[u8], _: Duration) -> Result<(), Error> {
        Self::call(|claims| _ = claims.insert(claim.key.clone(), None)).await
    }

    async fn release(&self, claim: &Claim) -> Result<(), Error> {
        Self::call(|claims| claims.retain(|_, held| held.is_none_or(|(token, _)| token != claim.token))).await
    }
}
