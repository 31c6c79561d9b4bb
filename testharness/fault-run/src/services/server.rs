//! One HTTP server for the services of all routes, at `/ROUTE/SERVICE/SUBJECT`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::sleep;

use super::blocks::{API, LOOKUP, service_of};
use super::{Services, Target, describe};
use crate::lab::tenant_host;
use crate::leg::Leg;
use crate::message::{Body, Call, Received, TENANTS};
use crate::routes::Feature;
use crate::schedule::Fault;
use crate::web::{Reply, serve};

#[derive(Clone, Default)]
pub struct Server(Arc<Mutex<HashMap<String, Arc<Services>>>>);

impl Server {
    /// Gives its address.
    pub async fn serve(&self) -> Result<String> {
        serve(Router::new().route("/{route}/{service}/{subject}", axum::routing::any(answer)).with_state(self.clone()))
            .await
    }

    pub(super) fn add(&self, services: Arc<Services>) {
        self.0.lock().insert(services.route.to_string(), services);
    }
}

async fn answer(
    State(server): State<Server>,
    Path((route, service, subject)): Path<(String, String, String)>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let Some(services) = server.0.lock().get(&route).cloned() else { return StatusCode::NOT_FOUND.into_response() };
    // Uneven, so that requests sent side by side change places.
    sleep(Duration::from_millis(fastrand::u64(..10))).await;
    let by_host = TENANTS.clone().find(|tenant| header(&headers, "host").starts_with(&tenant_host(tenant)));
    let tenant = by_host.or(subject.parse().ok()).filter(|_| service == API);
    let target = (service, tenant);
    let fault = services.fault(&target);
    let mut reply = Reply::under(fault);
    if target.0 != LOOKUP {
        reply = services.deliver(&target, &headers, &body, reply);
    }
    if fault == Some(Fault::Slow) {
        sleep(Duration::from_secs(1)).await;
    }
    reply.send(Json(json!({ "key": subject }))).await
}

impl Services {
    /// A batch is taken or refused whole.
    fn deliver(&self, target: &Target, headers: &HeaderMap, body: &[u8], mut reply: Reply) -> Reply {
        let leg = Leg::named(header(headers, "x-leg"));
        let batch = serde_json::from_slice::<Vec<&RawValue>>(body).ok().filter(|_| self.route.has(Feature::Batch));
        let members = batch.map_or(vec![body], |batch| batch.iter().map(|member| member.get().as_bytes()).collect());
        let (mut copies, mut names) = (Vec::new(), String::new());
        for member in members {
            let Body { key, tenant, is_refused, .. } = serde_json::from_slice(member).unwrap_or_default();
            if reply.is_taken && is_refused && leg == Some(Leg::Main) {
                reply = Reply::refusal(StatusCode::BAD_REQUEST);
            }
            let is_enriched = self.route.has(Feature::Enrich) && leg != Some(Leg::Dead);
            let is_astray = leg.is_none_or(|leg| target.0 != service_of(leg))
                || target.1.is_some_and(|addressed| addressed != tenant)
                || (is_enriched && header(headers, "x-looked-up") != key);
            let copy = Received { leg: leg.unwrap_or(Leg::Main), is_astray, ..Received::of(member) };
            names += &match copy.number {
                Some(n) => format!(" #{n}"),
                None => format!(" {:?}", String::from_utf8_lossy(member)),
            };
            copies.push(copy);
        }

        let id = header(headers, "idempotency-key");
        let shown = ["x-looked-up", "x-cause"].into_iter().filter(|&name| headers.contains_key(name));
        self.trace.note(format_args!(
            "{}{names} to {}: {}, {}; id {id}{}",
            header(headers, "x-leg"),
            describe(target),
            if reply.is_taken { "taken" } else { "not taken" },
            reply.status.as_ref().map_or("no answer", StatusCode::as_str),
            String::from_iter(shown.map(|name| format!("; {name} {}", header(headers, name)))),
        ));
        let mut numbers = Vec::from_iter(copies.iter().filter_map(|copy| copy.number));
        numbers.sort_unstable();
        let mut state = self.state.lock();
        state.calls.extend(leg.map(|leg| Call { id: id.to_owned(), leg, numbers }));
        if reply.is_taken {
            state.received.extend(copies);
        }
        reply
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| str::from_utf8(value.as_bytes()).ok()).unwrap_or_default()
}
