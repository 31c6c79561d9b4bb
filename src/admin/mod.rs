//! The admin port: health, readiness and metrics.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use tokio::net::TcpListener;

use crate::telemetry::{Telemetry, prometheus};

pub async fn serve(listener: TcpListener, telemetry: Arc<Telemetry>, _token: Option<String>) {
    let routes = Router::new()
        .route("/health", get(async || "ok\n"))
        .route("/ready", get(ready))
        .route("/metrics", get(metrics))
        .with_state(telemetry);
    let _ = axum::serve(listener, routes).await;
}

async fn ready(State(telemetry): State<Arc<Telemetry>>) -> impl IntoResponse {
    let readiness = telemetry.status.readiness();
    (if readiness.ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(readiness))
}

async fn metrics(State(telemetry): State<Arc<Telemetry>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, prometheus::CONTENT_TYPE)], prometheus::Exposition(&telemetry.metrics).to_string())
}
