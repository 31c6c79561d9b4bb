//! The durable queue behind an HTTP input of pipe.
