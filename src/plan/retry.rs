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
    pub backoff: Duration,
    pub max_backoff: Duration,
}

impl Retry {
    pub const DEFAULT: Self =
        Self { attempts: None, backoff: Duration::from_millis(100), max_backoff: Duration::from_secs(30) };

    /// How the engine reconnects to a provider.
    pub const RECONNECT: Self = Self { max_backoff: Duration::from_secs(3), ..Self::DEFAULT };

    /// Declares a `retry` block, whose fields replace those of `self`.
    pub(super) fn refine(self, fields: &mut Fields<'_>) -> Self {
        let decode = |fields: &mut Fields<'_>| {
            let attempts =
                fields.optional("attempts", "The most attempts, the first included; the default depends on the input.");
            let backoff =
                fields.positive("backoff", format!("{:?}", self.backoff), "The first wait, doubled for each attempt.");
            let max_backoff =
                fields.positive("max_backoff", format!("{:?}", self.max_backoff.max(backoff)), "The longest wait.");
            Self { attempts: attempts.or(self.attempts), backoff, max_backoff }
        };
        fields.block("retry", "How transient errors are retried.", decode).unwrap_or(self)
    }

    /// The wait after `failures` failures in a row, before jitter.
    pub fn wait(&self, failures: u32) -> Duration {
        self.backoff.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(self.max_backoff)
    }

    /// [`Self::wait`], give or take a fifth, so that messages that failed together spread out.
    pub fn jittered_wait(&self, failures: u32) -> Duration {
        self.wait(failures).mul_f64(0.8 + 0.4 * fastrand::f64())
    }
}
