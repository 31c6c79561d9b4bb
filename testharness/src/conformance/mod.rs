//! The behaviour that every input and output shares, as tests. Implement [`Provider`] and call [`conformance!`]:
//!
//! ```ignore
//! conformance!(Topic, #[ignore = "needs Kafka"], [binary, headers, keys, order, redelivery, crash_order, size_limit]);
//! ```
//!
//! The list says what the provider can do, and each entry adds its tests, so no test passes by being skipped.
//! The tests are put in the calling module. They need a binary with the `http` and `local` features.
//!
//! | Capability | Promise | Tests |
//! |---|---|---|
//! | (always) | Text passes unchanged; a stalled destination stops the reading | `round_trip`, `stalled_destination` |
//! | `binary` | Any bytes pass unchanged | `binary_bodies` |
//! | `headers` | Headers travel | `headers_travel` |
//! | `keys` | A message has a key, which travels and is its default order key | `keys_travel` |
//! | `order` | A key's messages are read and written in order | `input_keeps_order`, `output_keeps_order` |
//! | `redelivery` | The source keeps what is not acknowledged | `failure_then_redelivery`, `delivered_once`, `kill_9_loses_nothing` |
//! | `crash_order` | Keys stay in order across a crash too | `kill_9_keeps_order` |
//! | `size_limit` | The destination refuses a body of [`Provider::OVERSIZE`] bytes | `oversize_fails_alone` |

mod inputs;
mod outputs;
mod record;
mod rig;
#[doc(hidden)]
pub mod scenarios {
    pub use super::{inputs::*, outputs::*};
}

pub use record::Record;

/// One topic, queue, stream or file, and a client for it that is not the gateway.
#[allow(async_fn_in_trait)]
pub trait Provider: Sized {
    /// The type in `input "TYPE" "NAME"` and `output "TYPE" "NAME"`.
    const TYPE: &str;

    /// A body size that the destination refuses.
    const OVERSIZE: usize = 2 << 20;

    /// Makes a new, empty one with a unique name.
    async fn create() -> Self;

    /// The fields of an input block that reads it, one a line. Keep leases and sessions to a few seconds,
    /// since tests wait them out after a kill. Leave out `max_in_flight`.
    fn input(&self) -> String;

    /// The fields of an output block that writes to it.
    fn output(&self) -> String;

    /// Publishes in order. Every record has a key; drop it, and the headers, if there is no place for them.
    /// Without `redelivery`, this is called only while the gateway is ready.
    async fn publish(&self, records: &[Record]);

    /// What has arrived since the last call, in order. It is called again and again, so it may be empty.
    async fn consume(&mut self) -> Vec<Record>;
}

/// The entries of the list given to [`conformance!`].
#[derive(Clone, Copy)]
pub struct Capabilities(pub &'static [&'static str]);

impl Capabilities {
    fn has_keys(self) -> bool {
        self.0.contains(&"keys")
    }
}

/// Generates the tests of the [conformance suite](mod@crate::conformance) for a [`Provider`](crate::conformance::Provider).
#[macro_export]
macro_rules! conformance {
    (@each $with:tt $($capability:ident)*) => { $($crate::conformance!(@$capability $with);)* };
    (@always $with:tt) => { $crate::conformance!(@tests $with round_trip stalled_destination); };
    (@binary $with:tt) => { $crate::conformance!(@tests $with binary_bodies); };
    (@headers $with:tt) => { $crate::conformance!(@tests $with headers_travel); };
    (@keys $with:tt) => { $crate::conformance!(@tests $with keys_travel); };
    (@order $with:tt) => { $crate::conformance!(@tests $with input_keeps_order output_keeps_order); };
    (@redelivery $with:tt) => {
        $crate::conformance!(@tests $with failure_then_redelivery delivered_once kill_9_loses_nothing);
    };
    (@crash_order $with:tt) => { $crate::conformance!(@tests $with kill_9_keeps_order); };
    (@size_limit $with:tt) => { $crate::conformance!(@tests $with oversize_fails_alone); };
    (@tests $with:tt $($test:ident)*) => { $($crate::conformance!(@test $with $test);)* };
    (@test ($provider:ty, $(#[$attribute:meta])?) $test:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[$attribute])?
        async fn $test() {
            $crate::conformance::scenarios::$test::<$provider>(CAPABILITIES).await;
        }
    };
    ($provider:ty, $(#[$attribute:meta],)? [$($capability:ident),* $(,)?]) => {
        const CAPABILITIES: $crate::conformance::Capabilities =
            $crate::conformance::Capabilities(&[$(stringify!($capability)),*]);
        $crate::conformance!(@each ($provider, $(#[$attribute])?) always $($capability)*);
    };
}
