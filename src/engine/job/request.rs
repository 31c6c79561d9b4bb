//! Makes a step's finished request: its shape, the output's own fields, the headers that travel, the id.

use pipe_api::{DeliveryId, Headers, Refusal, Request};
use pipe_template::{RenderError, Scope};
use tokio::time::Instant;

use super::failure::Failure;
use super::route::Target;
use super::shape::{self, CONTENT_TYPE, Draft, Shaped};
use super::{Job, Key};
use crate::engine::output::{DestinationName, TRACE_HEADERS};
use crate::plan::{OutputPlan, Stage, Variant};

/// The longest `pipe-error` header; Pub/Sub takes 1,024 bytes.
const LONGEST_ERROR_HEADER: usize = 1000;

impl Job {
    /// `cause` is the failure that an `on_fail` step reports.
    pub(super) fn request(
        &self,
        stage: Stage,
        step: u64,
        variant: &Variant,
        target: &Target,
        input: &Draft,
        cause: Option<&Failure>,
    ) -> Result<(Request, DestinationName), Box<Failure>> {
        let (output, traits, scope) = (&target.output, &target.output.traits, &input.scope);
        let unfit = |error: RenderError| Box::new(Failure::of_template(stage.name(), &error));
        let started = variant.shape.makes_body().then(Instant::now);
        let shaped = shape::apply(&variant.shape, scope);
        if let Some(started) = started {
            target.template_time.observe(started.elapsed());
            target.template_success.add(shaped.is_ok().into());
        }
        let mut shaped = shaped.map_err(unfit)?;
        if let Some(key) = output.key.as_ref().filter(|_| !shaped.sets_key()) {
            shaped.content.key = key.render_key(scope).map_err(unfit)?;
        }
        let is_lookup = stage == Stage::Enrich && !variant.shape.makes_body();
        if traits.max_headers > 0 {
            shape::add_headers(&mut shaped.content.headers, &output.headers, scope).map_err(unfit)?;
            check_headers(&shaped.content.headers, target)
                .map_err(|reason| Failure::new(stage.name(), &reason, Refusal::Unfit))?;
            // An output that joins messages names the type of the whole.
            if traits.http && !traits.joins && !(is_lookup && traits.bodiless_lookups) {
                shaped.add_http_type();
            }
            let report = cause.filter(|_| !traits.http).map(|cause| self.failure_headers(cause));
            carry_headers(&mut shaped, input, report.as_ref(), target);
        }
        let content = shaped.content;
        let request = Request {
            body: content.body,
            tombstone: content.tombstone,
            is_json: content.is_json,
            key: content.key,
            headers: content.headers,
            id: if traits.uses_id { self.delivery_id(step) } else { DeliveryId::default() },
            order: if let Key::Known(key) = self.key { Some(key) } else { None },
            is_lookup,
            wants_reply: stage == Stage::Enrich || (stage == Stage::Action && self.pipe().plan.reads_reply()),
            fields: output
                .fields
                .iter()
                .map(|(_, field)| field.render_text(scope))
                .collect::<Result<_, _>>()
                .map_err(unfit)?,
        };
        let destination = destination_of(output, &request, scope).map_err(unfit)?;
        Ok((request, destination))
    }

    fn delivery_id(&self, step: u64) -> DeliveryId {
        let mut parts = self.scope.message().origin.id().into_bytes();
        parts.extend_from_slice(&self.part.element().map_or(u64::MAX, u64::from).to_le_bytes());
        DeliveryId(xxhash_rust::xxh3::xxh3_128_with_seed(&parts, step))
    }

    fn failure_headers(&self, failure: &Failure) -> Headers {
        let error = &failure.message[..failure.message.floor_char_boundary(LONGEST_ERROR_HEADER)];
        let id = self.scope.message().origin.id();
        Headers::from_iter([
            ("pipe-id", id.as_str()),
            ("pipe-name", &self.pipe().plan.name),
            ("pipe-step", failure.stage),
            ("pipe-error", error),
        ])
    }
}

fn destination_of(output: &OutputPlan, request: &Request, scope: &Scope) -> Result<DestinationName, RenderError> {
    Ok(match output.isolate.as_ref().and_then(|isolate| isolate.by.as_ref()) {
        Some(by) => DestinationName::of(&String::from_utf8_lossy(&by.render_key(scope)?.unwrap_or_default())),
        None => output.address_of(request).map(DestinationName::of).unwrap_or_default(),
    })
}

fn check_headers(headers: &Headers, target: &Target) -> Result<(), String> {
    let traits = &target.output.traits;
    match headers
        .iter()
        .enumerate()
        .find(|(index, (name, value))| *index >= traits.max_headers || !(traits.holds_header)(name, value))
    {
        Some((_, (name, _))) => Err(format!("the output cannot hold the header `{name}`; see its limits on headers")),
        None => Ok(()),
    }
}

/// Adds `report`, then those of the input's headers that travel to this output, while there is room.
fn carry_headers(shaped: &mut Shaped<'_>, input: &Draft, report: Option<&Headers>, target: &Target) {
    let traits = &target.output.traits;
    let travels = |name: &str| {
        let asked_for = target.output.forward_headers.iter().chain(&input.own_headers).map(String::as_str);
        !(input.from_http || traits.http)
            || asked_for.chain(TRACE_HEADERS).any(|other| other.eq_ignore_ascii_case(name))
    };
    let is_reported = |name: &str| report.is_some_and(|report| report.get(name).is_some());
    let incoming = input.scope.headers().iter_nullable().filter(|(name, _)| travels(name) && !is_reported(name));
    let content_type = shaped.implied_type();
    let headers = &mut shaped.content.headers;
    let configured = headers.iter().count();
    let (mut count, mut dropped) = (configured, 0);
    for (name, value) in report.into_iter().flat_map(Headers::iter_nullable).chain(incoming) {
        let value = match name.eq_ignore_ascii_case(CONTENT_TYPE) {
            true if content_type.is_none() => continue,
            true => content_type,
            false => value,
        };
        if headers.iter().take(configured).any(|(other, _)| other.eq_ignore_ascii_case(name)) {
            continue;
        }
        if count < traits.max_headers
            && !(traits.reserves_header)(name)
            && (traits.holds_header)(name, value.unwrap_or_default())
        {
            headers.push_nullable(name, value);
            count += 1;
        } else {
            dropped += 1;
        }
    }
    if dropped > 0 {
        target.headers_dropped.add(dropped);
    }
}
