//! The one place that names the providers.

use pipe_api::Registry;

pub fn built_in() -> Registry {
    let providers: &[fn(&mut Registry)] = &[
        #[cfg(feature = "aws")]
        pipe_aws::register,
        #[cfg(feature = "http")]
        pipe_http::register,
        #[cfg(feature = "kafka")]
        pipe_kafka::register,
        pipe_local::register,
        #[cfg(feature = "nats")]
        pipe_nats::register,
        #[cfg(feature = "pubsub")]
        pipe_pubsub::register,
        #[cfg(feature = "redis")]
        pipe_redis::register,
    ];
    let mut registry = Registry::default();
    providers.iter().for_each(|register| register(&mut registry));
    registry
}
