//! A dedupe store in Redis, which replicas of pipe share.

mod link;
mod spec;
mod store;

pub fn register(registry: &mut pipe_api::Registry) {
    registry.store("redis", spec::RedisSpec::configure);
}
