//! Drives the gateway against real Redis servers.

mod first_sight;
mod outage;
mod security;
mod support;
