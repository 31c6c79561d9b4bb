//! The admin port: health, readiness, metrics, the dashboard and tap.

mod access;
mod server;
mod snapshot;
mod tap;

use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use tokio::net::TcpListener;

use self::access::Access;
use self::snapshot::Snapshot;
use crate::telemetry::{Telemetry, prometheus};

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The dashboard's files: path, content type and text.
const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("dashboard/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("dashboard/icon.svg")),
    ("/style.css", "text/css; charset=utf-8", include_str!("dashboard/style.css")),
    ("/main.js", SCRIPT, include_str!("dashboard/main.js")),
    ("/api.js", SCRIPT, include_str!("dashboard/api.js")),
    ("/dom.js", SCRIPT, include_str!("dashboard/dom.js")),
    ("/format.js", SCRIPT, include_str!("dashboard/format.js")),
    ("/measure.js", SCRIPT, include_str!("dashboard/measure.js")),
    ("/pipes.js", SCRIPT, include_str!("dashboard/pipes.js")),
    ("/problems.js", SCRIPT, include_str!("dashboard/problems.js")),
    ("/tap.js", SCRIPT, include_str!("dashboard/tap.js")),
    ("/topology.js", SCRIPT, include_str!("dashboard/topology.js")),
];

/// With trusted types required and none allowed, the browser refuses to read any string as markup.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

struct Admin {
    telemetry: Arc<Telemetry>,
    access: Access,
    started: Instant,
}

pub async fn serve(listener: TcpListener, telemetry: Arc<Telemetry>, token: Option<String>) {
    let is_loopback = listener.local_addr().is_ok_and(|address| address.ip().is_loopback());
    let admin = Admin { telemetry, access: Access::new(token.as_deref(), is_loopback), started: Instant::now() };
    let mut routes = Router::new()
        .route("/health", get(async || "ok\n"))
        .route("/ready", get(ready))
        .route("/metrics", get(metrics))
        .route("/status", get(status))
        .route("/tap/{pipe}", get(tap::stream));
    for &(path, content_type, text) in FILES {
        routes = routes.route(path, get(([(header::CONTENT_TYPE, content_type)], text)));
    }
    server::run(listener, routes.layer(map_response(protect)).with_state(Arc::new(admin))).await;
}

async fn ready(State(admin): State<Arc<Admin>>, headers: HeaderMap) -> impl IntoResponse {
    let readiness = snapshot::readiness(&admin.telemetry.status, admin.access.check(&headers).err());
    (if readiness.ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(readiness))
}

async fn metrics(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, prometheus::CONTENT_TYPE)], prometheus::Exposition(&admin.telemetry.metrics).to_string())
}

async fn status(State(admin): State<Arc<Admin>>, headers: HeaderMap) -> Json<Snapshot> {
    Json(Snapshot::take(&admin.telemetry, admin.started.elapsed(), admin.access.check(&headers).err()))
}

async fn protect(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
