//! Drives the gateway against Google's Pub/Sub emulator, pstest.

mod endpoint;
mod input;
mod output;
mod topic;

mod conformance {
    use crate::topic::Topic;

    pipe_testharness::conformance!(
        Topic,
        #[ignore = "needs Pub/Sub"],
        [binary, headers, keys, order, redelivery, crash_order, size_limit]
    );
}
