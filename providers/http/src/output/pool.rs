//! The connections that an output keeps open.
//!
//! hyper-util's pool runs each connection on a task of its own, which costs two task switches a
//! request. Here an HTTP/1 connection is driven by the request that has it, and by nobody in between.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Uri};
use http_body_util::Full;
use hyper::client::conn::{http1, http2};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use pipe_api::Error;
use pipe_api::security::Tls;

use super::dial::{Dialer, Stream, cannot_connect, is_https};

/// An idle connection is closed by the second sweep that finds it so.
const SWEEP_EVERY: Duration = Duration::from_secs(12);

/// How long an HTTP/2 connection with requests on it may be silent before it is pinged.
const PING_AFTER: Duration = Duration::from_secs(10);

/// A pool for each scheme, host and port.
pub struct Pools {
    dialer: Arc<Dialer>,
    proxies: Matcher,
    pools: Mutex<HashMap<(Scheme, Authority), Arc<Pool>>>,
}

impl Pools {
    pub fn new(tls: Tls) -> Arc<Self> {
        let pools = Arc::new(Self {
            dialer: Arc::new(Dialer::new(tls)),
            proxies: Matcher::from_env(),
            pools: Mutex::default(),
        });
        tokio::spawn(sweep(Arc::downgrade(&pools)));
        pools
    }

    pub fn of(&self, uri: &Uri) -> Result<Arc<Pool>, Error> {
        let origin = uri.scheme().cloned().zip(uri.authority().cloned());
        let origin = origin.ok_or_else(|| Error::permanent("the URL has no host"))?;
        let mut pools = self.pools.lock();
        let pool = pools.entry(origin).or_insert_with_key(|(_, authority)| {
            Arc::new(Pool {
                dialer: self.dialer.clone(),
                uri: uri.clone(),
                host: HeaderValue::from_str(authority.as_str()).expect("an authority is header text"),
                proxy: self.proxies.intercept(uri),
                idle: Mutex::default(),
                shared: Mutex::default(),
                may_share: AtomicBool::new(is_https(uri)),
                dialing: tokio::sync::Mutex::default(),
            })
        });
        Ok(pool.clone())
    }
}

async fn sweep(pools: Weak<Pools>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(pools) = pools.upgrade() else { return };
        pools.pools.lock().retain(|_, pool| pool.sweep() || Arc::strong_count(pool) > 1);
    }
}

pub enum Connection {
    Http1(Http1),
    Http2(Arc<Http2>),
}

pub type Http2 = http2::SendRequest<Full<Bytes>>;

pub struct Http1 {
    pub sender: http1::SendRequest<Full<Bytes>>,
    pub driver: Driver,
    was_swept: bool,
}

/// The half of an HTTP/1 connection that does its I/O; `None` once it has closed.
pub struct Driver(Option<Box<http1::Connection<TokioIo<Stream>, Full<Bytes>>>>);

impl Driver {
    /// Runs the connection for as long as `work` needs it.
    pub async fn drive<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            // Dropping a connection that has ended fails whatever still waits on it.
            self.0.take_if(|connection| Pin::new(connection).poll(context).is_ready());
            work.as_mut().poll(context)
        })
        .await
    }
}

pub struct Pool {
    dialer: Arc<Dialer>,
    /// Any URL on this origin.
    uri: Uri,
    pub host: HeaderValue,
    proxy: Option<Intercept>,
    /// The most recently used is last.
    idle: Mutex<Vec<Http1>>,
    shared: Mutex<Option<Arc<Http2>>>,
    /// The origin has not yet turned HTTP/2 down.
    may_share: AtomicBool,
    dialing: tokio::sync::Mutex<()>,
}

impl Pool {
    /// The proxy that reads requests, as opposed to tunnelling them.
    pub fn forwarding_proxy(&self) -> Option<&Intercept> {
        self.proxy.as_ref().filter(|_| !is_https(&self.uri))
    }

    /// An open connection that the server is not known to have closed.
    pub async fn reuse(&self) -> Option<Connection> {
        loop {
            let Some(mut connection) = self.idle.lock().pop() else { return self.shared() };
            // Nobody watched it while it was idle, so let it notice what came meanwhile.
            connection.driver.drive(async {}).await;
            if connection.sender.is_ready() {
                return Some(Connection::Http1(connection));
            }
        }
    }

    fn shared(&self) -> Option<Connection> {
        self.shared.lock().clone().filter(|sender| !sender.is_closed()).map(Connection::Http2)
    }

    pub fn give_back(&self, connection: Http1) {
        self.idle.lock().push(Http1 { was_swept: false, ..connection });
    }

    /// Sends no more requests on this HTTP/2 connection; those on it go on.
    pub fn give_up(&self, sender: &Arc<Http2>) {
        self.shared.lock().take_if(|shared| Arc::ptr_eq(shared, sender));
    }

    pub async fn connect(&self) -> Result<Connection, Error> {
        // One HTTP/2 connection serves everybody, so where it may be had, one request dials for all.
        let mut _turn = None;
        if self.may_share.load(Relaxed) {
            _turn = Some(self.dialing.lock().await).filter(|_| self.may_share.load(Relaxed));
            if let Some(connection) = self.shared() {
                return Ok(connection);
            }
        }
        let (stream, is_http2) = self.dialer.dial(&self.uri, self.proxy.as_ref()).await?;
        self.may_share.store(is_http2, Relaxed);
        let connection = self.handshake(TokioIo::new(stream), is_http2).await;
        connection.map_err(|error| cannot_connect(&error))
    }

    async fn handshake(&self, stream: TokioIo<Stream>, is_http2: bool) -> hyper::Result<Connection> {
        if !is_http2 {
            let (sender, connection) = http1::handshake(stream).await?;
            return Ok(Connection::Http1(Http1 {
                sender,
                driver: Driver(Some(Box::new(connection))),
                was_swept: false,
            }));
        }
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(PING_AFTER).keep_alive_timeout(PING_AFTER);
        let (sender, connection) = builder.handshake(stream).await?;
        tokio::spawn(connection);
        Ok(Connection::Http2(self.shared.lock().insert(Arc::new(sender)).clone()))
    }

    /// Closes the connections that were idle at the last sweep too, and tells whether any is left.
    fn sweep(&self) -> bool {
        let mut idle = self.idle.lock();
        idle.retain_mut(|connection| !std::mem::replace(&mut connection.was_swept, true));
        !idle.is_empty() || self.shared().is_some()
    }
}
