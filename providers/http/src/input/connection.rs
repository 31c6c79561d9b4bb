//! One caller's connection: its handshake, its requests, and when it ends.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use http::{Method, Request};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::HEALTH_PATH;
use super::reply::{self, Reply};
use super::table::Table;
use super::tls::Handshake;

/// Also the size of an HTTP/1 read buffer, which every stalled upload keeps.
const MAX_HEADER_BYTES: u32 = 32 << 10;

/// How long a closing connection may take to finish an upload or to read its last answer.
const GRACE: Duration = Duration::from_secs(3);

static PROTOCOLS: LazyLock<auto::Builder<TokioExecutor>> = LazyLock::new(|| {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    // hyper's own header deadline would set a timer for each request, and cover HTTP/1 only.
    builder.http1().header_read_timeout(None).half_close(true).max_buf_size(MAX_HEADER_BYTES as usize);
    builder.http2().max_header_list_size(MAX_HEADER_BYTES).max_concurrent_streams(256);
    builder
});

/// The far end of a connection.
pub struct Caller {
    pub address: SocketAddr,
    pub handshake: Option<Handshake>,
    pub activity: Arc<Activity>,
    table: Arc<ArcSwap<Table>>,
}

pub async fn serve(
    stream: TcpStream,
    address: SocketAddr,
    table: Arc<ArcSwap<Table>>,
    activity: Arc<Activity>,
    mut retired: oneshot::Receiver<()>,
) {
    let _ = stream.set_nodelay(true);
    let (tls, patience) = (table.load().tls(), table.load().read_timeout());
    let caller = Caller { address, handshake: None, activity, table };
    let Some(tls) = tls else { return converse(stream, caller, patience, retired).await };
    // Boxed, so that plain connections do not carry room for TLS.
    Box::pin(async move {
        let accepted = tokio::select! {
            accepted = tls.acceptor.accept(stream) => accepted,
            () = sleep(patience) => return,
            _ = &mut retired => return,
        };
        match accepted {
            Ok(stream) => {
                let handshake = Some(tls.handshake(stream.get_ref().1));
                converse(stream, Caller { handshake, ..caller }, patience, retired).await;
            }
            Err(error) => tracing::debug!(%address, %error, "a TLS handshake failed"),
        }
    })
    .await;
}

async fn converse<S>(stream: S, caller: Caller, patience: Duration, retired: oneshot::Receiver<()>)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let caller = Arc::new(caller);
    let activity = &caller.activity;
    let service = service_fn(|request| respond(caller.clone(), request));
    let mut connection = pin!(PROTOCOLS.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        biased;
        _ = &mut connection => return,
        _ = retired => {}
        () = activity.lasts(patience, |state| state.requests == 0) => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        _ = connection => {}
        () = async { sleep(GRACE).await; activity.lasts(GRACE, |state| state.deliveries == 0).await } => {}
    }
}

async fn respond(caller: Arc<Caller>, request: Request<Incoming>) -> Result<Reply, Infallible> {
    let _handling = caller.activity.handling();
    let (head, body) = request.into_parts();
    if head.uri.path() == HEALTH_PATH && matches!(head.method, Method::GET | Method::HEAD) {
        return Ok(reply::text("ok\n"));
    }
    let route = caller.table.load().find(&head.method, head.uri.path());
    Ok(match route {
        Ok(route) => route.handle(&caller, head, body).await,
        Err(rejection) => rejection.interrupt(head.version, body),
    })
}

/// What a connection is doing, which decides when it has waited too long and whether it may be cut.
pub struct Activity(Mutex<State>);

struct State {
    /// Requests whose headers have arrived and that have no answer yet.
    requests: u32,
    /// Those of them that the engine has.
    deliveries: u32,
    /// When the connection was made, or last had an answer.
    since: Instant,
    keep_open: Option<oneshot::Sender<()>>,
}

/// Undoes a change to the state when it is dropped.
pub struct Busy<'a>(&'a Activity, fn(&mut State));

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.1(&mut self.0.0.lock());
    }
}

impl Activity {
    /// The receiver resolves once [`Self::retire`] is called.
    pub fn new() -> (Arc<Self>, oneshot::Receiver<()>) {
        let (keep_open, retired) = oneshot::channel();
        let state = State { requests: 0, deliveries: 0, since: Instant::now(), keep_open: Some(keep_open) };
        (Arc::new(Self(Mutex::new(state))), retired)
    }

    /// Has the connection close once its requests are answered.
    pub fn retire(&self) {
        self.0.lock().keep_open = None;
    }

    fn handling(&self) -> Busy<'_> {
        self.0.lock().requests += 1;
        Busy(self, |state| (state.requests, state.since) = (state.requests - 1, Instant::now()))
    }

    pub fn delivering(&self) -> Busy<'_> {
        self.0.lock().deliveries += 1;
        Busy(self, |state| state.deliveries -= 1)
    }

    /// `None` while a delivery is under way, whose answer must not be lost.
    pub fn expendable_since(&self) -> Option<Instant> {
        let state = self.0.lock();
        (state.deliveries == 0).then_some(state.since)
    }

    /// Resolves once the connection `is_quiet` and has had no answer for `limit`. Its one timer is
    /// set anew when it fires, not for each request.
    async fn lasts(&self, limit: Duration, is_quiet: fn(&State) -> bool) {
        loop {
            let quiet_for = Some(self.0.lock()).filter(|state| is_quiet(state)).map(|state| state.since.elapsed());
            match limit.checked_sub(quiet_for.unwrap_or_default()) {
                Some(left) => sleep(left).await,
                None => return,
            }
        }
    }
}
