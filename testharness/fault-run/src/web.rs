//! What the run's HTTP destinations have in common.

use anyhow::Result;
use axum::Router;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use pipe_testharness::free_port;
use tokio::net::TcpListener;

use crate::schedule::Fault;

/// Gives its address.
pub async fn serve(app: Router) -> Result<String> {
    let listener = TcpListener::bind(("127.0.0.1", free_port())).await?;
    let address = listener.local_addr()?.to_string();
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(address)
}

pub struct Reply {
    /// The request takes effect.
    pub is_taken: bool,
    /// `None` when it is never answered.
    pub status: Option<StatusCode>,
}

impl Reply {
    pub fn under(fault: Option<Fault>) -> Self {
        match fault {
            Some(Fault::Hang) => Self { is_taken: false, status: None },
            Some(Fault::Throttle) => Self::refusal(StatusCode::TOO_MANY_REQUESTS),
            Some(Fault::Fail) => Self::refusal(StatusCode::SERVICE_UNAVAILABLE),
            Some(Fault::FailSome) if fastrand::bool() => Self::refusal(StatusCode::INTERNAL_SERVER_ERROR),
            Some(Fault::Refuse) if fastrand::bool() => Self::refusal(StatusCode::BAD_REQUEST),
            Some(Fault::FailAfterTaking) => Self { is_taken: true, status: Some(StatusCode::GATEWAY_TIMEOUT) },
            _ => Self { is_taken: true, status: Some(StatusCode::OK) },
        }
    }

    pub fn refusal(status: StatusCode) -> Self {
        Self { is_taken: false, status: Some(status) }
    }

    /// `body` is that of a success.
    pub async fn send(self, body: impl IntoResponse) -> Response {
        match self.status {
            None => std::future::pending().await,
            Some(StatusCode::OK) => body.into_response(),
            Some(status @ StatusCode::TOO_MANY_REQUESTS) => (status, [("retry-after", "1")]).into_response(),
            Some(status) => status.into_response(),
        }
    }
}
