//! A pipe's events, as a stream of JSON lines.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Result};
use futures_util::stream;
use pipe_api::config::did_you_mean;
use serde_json::json;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::timeout;

use super::Admin;
use crate::telemetry::tap::Event;

/// A quiet stream gets a blank line this often, so that proxies keep it open.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub async fn stream(
    State(admin): State<Arc<Admin>>,
    Path(pipe): Path<String>,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    admin.access.check(&headers)?;
    let plan = admin.telemetry.status.plan.lock().clone();
    let plan = plan.ok_or((StatusCode::SERVICE_UNAVAILABLE, "the gateway is still starting; try again"))?;
    let names = || plan.pipes.iter().map(|pipe| pipe.name.as_str());
    if !names().any(|name| name == pipe) {
        let advice = did_you_mean(&pipe, names()).unwrap_or_else(|| "the dashboard lists them".to_owned());
        return Err((StatusCode::NOT_FOUND, format!("no pipe is called `{pipe}`; {advice}")).into());
    }
    let events = admin.telemetry.taps.of(&pipe).watch();
    let lines = stream::unfold(events, async |mut events| Some((next_line(&mut events).await?, events)));
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)))
}

async fn next_line(events: &mut Receiver<Arc<Event>>) -> Option<serde_json::Result<String>> {
    let line = match timeout(KEEP_ALIVE, events.recv()).await {
        Ok(Ok(event)) => serde_json::to_string(&*event),
        Ok(Err(RecvError::Lagged(count))) => Ok(json!({ "missed": count }).to_string()),
        Ok(Err(RecvError::Closed)) => return None,
        Err(_quiet) => Ok(String::new()),
    };
    Some(line.map(|line| line + "\n"))
}
