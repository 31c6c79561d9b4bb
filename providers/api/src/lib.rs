//! What a provider of pipe builds on: messages, traits, errors and field decoding.
//!
//! A provider is configured first, which is pure, and opened later. It speaks its protocol and
//! classifies its errors; retries, ordering, bounds and lease timing belong to the engine.

pub mod config;
mod context;
mod error;
mod headers;
mod input;
pub mod json_text;
mod line;
mod listener;
mod message;
mod output;
mod registry;
pub mod security;
mod state_file;
mod store;
mod watermark;
mod window;

pub use async_trait::async_trait;
pub use bytes::Bytes;
pub use context::{Context, Host, Monitor};
pub use error::{Error, ErrorKind};
pub use headers::Headers;
pub use input::{Input, InputSpec, InputTraits, Settlement, Source, Unhandled, Verdict, declare_start};
pub use line::write_line;
pub use listener::{Answer, Inbox, Listener, Refusal, Response};
pub use message::{Lane, Message, Meta, OrderKey, Origin, Receipt, Redrive};
pub use output::{DeliveryId, Output, OutputSpec, OutputTraits, Reply, Request, Written, prepare_all};
pub use registry::{Configure, Registry};
pub use state_file::StateFile;
pub use store::{Claim, ClaimResult, Store, StoreSpec};
pub use watermark::{Progress, Runs, Seen, Watermark};
pub use window::{Reservation, Room, Window};

/// The longest line or reply that is read.
pub const MAX_LINE_OR_REPLY: usize = 32 << 20;
