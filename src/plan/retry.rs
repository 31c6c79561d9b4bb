use std::time::Duration;

use pipe_api::config::{Decode, Fields, Node};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempts(pub u32);

impl Attempts {
    pub const FOREVER: Self = Self(u32::MAX);
}

impl Decode for Attempts {
    fn type_name() -> String {
        "number or `forever`".into()
    }

    fn decode(node: &Node, fields: &mut Fields<'_>) -> Result<Self, String> {
        match String::decode(node, fields).as_deref() {
            Ok("forever") => Some(Self::FOREVER),
            count => count.ok().and_then(|count| count.parse().ok()).filter(|&count| count > 0).map(Self),
        }
        .ok_or_else(|| "expected a number from 1, or \"forever\"".into())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Retry {
    /// `None` leaves it to the input.
    pub attempts: Option<Attempts>,
    /// `for`.
    pub longest_wait: Option<Duration>,
    pub backoff: Backoff,
}

impl Retry {
    pub const DEFAULT: Self = Self { attempts: None, longest_wait: None, backoff: Backoff::DEFAULT };

    /// Declares a `retry` block, whose fields replace those of `self`.
    pub(super) fn refine(self, fields: &mut Fields<'_>) -> Self {
        let decode = |fields: &mut Fields<'_>| {
            let attempts = fields.optional("attempts", "Gives up after so many turns, even in an outage.");
            let help = "The longest that a message waits: 6h with an `on_fail`, and else there is no limit.";
            let longest_wait = fields.optional::<Duration>("for", help);
            if longest_wait.is_some_and(|wait| wait.is_zero()) {
                fields.invalid("for", "`for` must be more than zero; `attempts = 1` turns retries off");
            }
            let Backoff { first, max } = self.backoff;
            let first = fields.positive("backoff", format!("{first:?}"), "The first wait, doubled for each attempt.");
            let max = fields.positive("max_backoff", format!("{:?}", max.max(first)), "The longest wait.");
            Self {
                attempts: attempts.or(self.attempts),
                longest_wait: longest_wait.or(self.longest_wait),
                backoff: Backoff { first, max },
            }
        };
        fields.block("retry", "How transient errors are retried.", decode).unwrap_or(self)
    }
}

/// Waits that double, from `first` up to `max`.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub max: Duration,
}

impl Backoff {
    const DEFAULT: Self = Self { first: Duration::from_millis(100), max: Duration::from_secs(30) };

    /// How the engine reconnects to a provider.
    pub const RECONNECT: Self = Self { max: Duration::from_secs(3), ..Self::DEFAULT };

    /// The wait after `failures` failures in a row.
    pub fn wait(&self, failures: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(self.max)
    }

    /// [`Self::wait`], give or take a fifth, so that messages that failed together spread out.
    pub fn jittered(&self, failures: u32) -> Duration {
        self.wait(failures).mul_f64(0.8 + 0.4 * fastrand::f64())
    }
}
