//! Every metric. StatsD, Prometheus, the dashboard and the reference page all read this table.

use std::marker::PhantomData;

use super::metrics::{Counter, Gauge, Timer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Counter,
    Gauge,
    Timer,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Description {
    /// The StatsD name, less `pipe.`.
    pub name: &'static str,
    pub kind: Kind,
    pub tags: &'static [&'static str],
    pub help: &'static str,
}

/// A metric whose series are `T`s with `TAGS` tags.
pub struct Metric<T, const TAGS: usize>(pub &'static Description, PhantomData<T>);

macro_rules! table {
    ($($constant:ident: $kind:ident $name:literal [$($tag:ident),*] $help:literal;)*) => {
        $(pub const $constant: Metric<$kind, { <[&str]>::len(&[$(stringify!($tag)),*]) }> = Metric(
            &Description { name: $name, kind: Kind::$kind, tags: &[$(stringify!($tag)),*], help: $help },
            PhantomData,
        );)*

        #[cfg(test)]
        pub const ALL: &[&Description] = &[$($constant.0),*];
    };
}

table! {
    RECEIVED: Counter "input.received" [input] "Messages read.";
    IN_FLIGHT: Gauge "input.in_flight" [input] "Unsettled messages in memory.";
    IN_FLIGHT_BYTES: Gauge "input.in_flight_bytes" [input] "Their size.";
    WAITING: Gauge "input.waiting" [input] "Messages that wait for a destination or behind another, once for each pipe.";
    WAITING_BYTES: Gauge "input.waiting_bytes" [input] "What counts against `max_waiting_bytes`.";
    FULL: Gauge "input.full" [input] "1 while reading is held up for lack of room for waiting messages.";
    HANDED_BACK: Counter "input.unacknowledged" [input] "Messages refused or handed back to their source.";
    REFUSED: Counter "input.refused" [input, status] "Requests turned away before they reached a pipe.";
    LAG: Gauge "input.lag" [input] "Messages that wait at the source.";
    LAG_TIME: Gauge "input.lag_seconds" [input] "How far reading is behind the source's newest message.";
    SPOOL_MESSAGES: Gauge "spool.messages" [input] "Messages in the spool.";
    SPOOL_BYTES: Gauge "spool.bytes" [input] "Their size.";

    CALLED: Timer "handler.message.called" [pipe] "The time from reading a message until the pipe is done with it.";
    DELIVERED: Counter "handler.message.delivered" [pipe] "Messages that passed every step.";
    SKIPPED: Counter "handler.message.skipped" [pipe] "Messages that met no condition.";
    EXPIRED: Counter "handler.message.expired" [pipe] "Messages older than `expiration`.";
    DUPLICATES: Counter "handler.message.duplicates" [pipe] "Copies that `dedupe` skipped.";
    HANDLED: Counter "handler.message.handled" [pipe] "Failed messages that `on_fail` took.";
    FAILED: Counter "handler.message.failed" [pipe] "Failures that no `on_fail` took.";
    RETRIES: Counter "handler.message.retries" [pipe] "Attempts after the first.";
    HELD: Gauge "handler.message.held" [pipe] "Messages held after a failure.";
    ACTION_PUBLISH: Counter "handler.message.action.publish" [pipe] "Actions started.";
    ACTION_SUCCESS: Counter "handler.message.action.publish.success" [pipe] "Actions that succeeded.";
    ACTION_FAILED: Counter "handler.message.action.publish.failed" [pipe] "Actions that failed for good.";
    ON_SUCCESS_CALLED: Counter "handler.message.success.publish.called" [pipe, output] "`on_success` steps started.";
    ON_SUCCESS_SUCCESS: Counter "handler.message.success.publish.success" [pipe, output] "`on_success` steps that succeeded.";
    ON_SUCCESS_FAILED: Counter "handler.message.success.publish.failed" [pipe, output] "`on_success` steps that failed for good.";
    ON_FAIL_CALLED: Counter "handler.message.fail.publish.called" [pipe, output] "`on_fail` steps started.";
    ON_FAIL_SUCCESS: Counter "handler.message.fail.publish.success" [pipe, output] "`on_fail` steps that succeeded.";
    ON_FAIL_FAILED: Counter "handler.message.fail.publish.failed" [pipe, output] "`on_fail` steps that failed for good.";
    STEP_SENT: Counter "step.sent" [pipe, stage, output] "Messages that an output took from a step.";
    STEP_ERRORS: Counter "step.errors" [pipe, stage, output] "A step's failed attempts, retried or not.";
    CACHE_HITS: Counter "enrich.cache.hits" [pipe] "Enrichments that needed no call of their own.";
    EVICTED: Counter "dedupe.evicted" [prefix] "Keys forgotten early because the memory store was full.";
    STORE_ERRORS: Counter "dedupe.store_errors" [pipe] "Calls to the dedupe store that failed.";

    TEMPLATE_CALLED: Timer "template.process.called" [output] "The time to render a step's body.";
    TEMPLATE_SUCCESS: Counter "handler.message.template.success" [output] "Bodies rendered.";
    TEMPLATE_FAILED: Counter "handler.message.template.failed" [output] "Messages that did not fit a step's templates.";
    DESTINATIONS_DOWN: Gauge "output.destinations_down" [output] "Its destinations that are down.";
    HEADERS_DROPPED: Counter "output.headers_dropped" [output] "Incoming headers that the destination reserves or cannot hold.";

    CONNECTION_CREATED: Counter "provider.connection.created" [provider, type] "Connections made.";
    CONNECTION_FAILED: Counter "provider.connection.failed" [provider, type] "Connections that failed or were lost.";
    SUBSCRIPTION_CREATED: Counter "provider.subscription.created" [provider, type] "Inputs opened.";
    SUBSCRIPTION_FAILED: Counter "provider.subscription.failed" [provider, type] "Attempts to open an input that failed.";
    PUBLISH_CALL: Counter "provider.publish.call" [provider, type] "Attempts to send a message.";
    DOWN: Gauge "provider.down" [provider, type, role] "1 while the connection, or any destination, is down.";
    DROPPED: Counter "provider.dropped" [provider, type] "Messages lost by an at-most-once source or destination.";

    RELOADS: Counter "reloads" [result] "Reloads, `applied` or `refused`.";
    LOGS_DROPPED: Counter "logs.dropped" [] "Log lines that standard error did not take.";
}
