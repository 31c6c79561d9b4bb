//! One input's handling of a request, from its headers to its answer.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use hyper::body::Incoming;
use pipe_api::{Inbox, Message, Monitor, Reservation};
use tokio::sync::oneshot;

use super::Settings;
use super::connection::Caller;
use super::intake::{Intake, Upload};
use super::origin::RequestOrigin;
use super::reply::{self, Rejection, Reply};

pub struct Route {
    pub settings: Arc<Settings>,
    pub monitor: Arc<dyn Monitor>,
    inbox: Arc<dyn Inbox>,
    intake: Intake,
    _alive: oneshot::Sender<()>,
}

/// Resolves once no table and no request holds the route.
pub type Released = oneshot::Receiver<()>;

impl Route {
    pub fn new(settings: Arc<Settings>, monitor: Arc<dyn Monitor>, inbox: Arc<dyn Inbox>) -> (Self, Released) {
        let (alive, released) = oneshot::channel();
        let intake = Intake::new(inbox.clone(), settings.max_body, settings.read_timeout);
        (Self { settings, monitor, inbox, intake, _alive: alive }, released)
    }

    pub async fn handle(&self, caller: &Caller, mut head: Parts, mut body: Incoming) -> Reply {
        let (bytes, reservation) = match self.admit(caller, &mut head.headers, &mut body).await {
            Ok(admitted) => admitted,
            Err(rejection) => {
                self.monitor.refused(rejection.status.as_u16());
                return rejection.interrupt(head.version, body);
            }
        };
        if let Some(challenge) = self.settings.verifier.as_ref().and_then(|verifier| verifier.challenge(&bytes)) {
            return reply::text(challenge);
        }
        let origin = RequestOrigin::new(self.settings.pattern.clone(), head.method, head.uri, caller.address);
        let message = Message { headers: head.headers.iter().collect(), ..Message::new(bytes, origin) };
        let _delivering = caller.activity.delivering();
        reply::answer(self.inbox.deliver(message, reservation).await, head.headers)
    }

    /// Cheap checks come first, so that a stranger's body is not read or expanded needlessly.
    async fn admit(
        &self,
        caller: &Caller,
        headers: &mut HeaderMap,
        body: &mut Incoming,
    ) -> Result<(Bytes, Reservation), Rejection> {
        let Settings { tls, gate, verifier, .. } = &*self.settings;
        if tls.as_ref().is_some_and(|tls| !caller.handshake.as_ref().is_some_and(|handshake| tls.trusts(handshake))) {
            caller.activity.retire();
            return Err(Rejection::busy());
        }
        if let Some(gate) = gate {
            gate.admit(headers)?;
        }
        let claim = verifier.as_ref().map(|verifier| verifier.take_claim(headers));
        let claim = claim.transpose().map_err(Rejection::unauthorized)?;
        let is_gzip = take_gzip_encoding(headers)?;

        let Upload { body, reservation } = self.intake.read(body).await?;
        let body = body.into_bytes();
        if verifier.as_ref().zip(claim).is_some_and(|(verifier, claim)| !verifier.accepts(&claim, &body)) {
            return Err(Rejection::unauthorized("the signature does not match the body"));
        }
        if is_gzip && !body.is_empty() {
            let expanded = Box::pin(self.intake.gunzip(&body)).await?;
            return Ok((expanded.body.into_bytes(), expanded.reservation));
        }
        Ok((body, reservation))
    }
}

/// Whether the body is gzip. The headers that will be untrue once it is expanded are removed.
fn take_gzip_encoding(headers: &mut HeaderMap) -> Result<bool, Rejection> {
    let Some(encoding) = headers.remove(CONTENT_ENCODING) else { return Ok(false) };
    match encoding.as_bytes().to_ascii_lowercase().as_slice() {
        b"" | b"identity" => Ok(false),
        b"gzip" | b"x-gzip" => {
            headers.remove(CONTENT_LENGTH);
            Ok(true)
        }
        _ => Err(Rejection::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the only `content-encoding` understood is gzip")),
    }
}
