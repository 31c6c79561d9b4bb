//! The HTTP destination. It shares a core with the load, so it does as little as it can.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio::task::JoinSet;

use super::{Address, Place};

const SAMPLE_EVERY: u64 = 101;

#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Prompt,
    /// Takes 50 ms, and keeps every message so that their order can be checked.
    Slow,
    /// Counts a request and never answers it.
    Stalled,
}

#[derive(Default)]
struct Tally {
    count: AtomicU64,
    samples: Mutex<Vec<Bytes>>,
}

pub struct Service {
    port: u16,
    tally: Arc<Tally>,
    _server: JoinSet<std::io::Result<()>>,
}

impl Service {
    pub async fn start(manner: Manner) -> Result<Self> {
        let (port, tally) = (pipe_testharness::free_port(), Arc::<Tally>::default());
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.set_nodelay(true)?;
        socket.bind(([127, 0, 0, 1], port).into())?;
        let listener = socket.listen(4096)?;

        let (mut server, shared) = (JoinSet::new(), tally.clone());
        server.spawn(async move {
            loop {
                let (connection, tally) = (listener.accept().await?.0, shared.clone());
                tokio::spawn(async move {
                    let service = service_fn(|request| answer(request, manner, &tally));
                    http1::Builder::new().serve_connection(TokioIo::new(connection), service).await
                });
            }
        });
        Ok(Self { port, tally, _server: server })
    }
}

async fn answer(request: Request<Incoming>, manner: Manner, tally: &Tally) -> hyper::Result<Response<Full<Bytes>>> {
    if request.method() == Method::GET {
        let mut account = Response::new(format!(r#"{{"path":"{}"}}"#, request.uri().path()).into());
        account.headers_mut().insert("content-type", hyper::header::HeaderValue::from_static("application/json"));
        return Ok(account);
    }
    let body = request.into_body().collect().await?;
    if manner == Manner::Slow {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    if tally.count.fetch_add(1, Relaxed).is_multiple_of(SAMPLE_EVERY) || manner == Manner::Slow {
        // Copied, or it would keep the connection's whole buffer alive.
        tally.samples.lock().push(Bytes::copy_from_slice(&body.to_bytes()));
    }
    if manner == Manner::Stalled {
        std::future::pending().await
    }
    Ok(Response::default())
}

#[async_trait(?Send)]
impl Place for Service {
    fn address(&self) -> Address {
        Address::Http { port: self.port }
    }

    async fn count(&mut self) -> Result<u64> {
        Ok(self.tally.count.load(Relaxed))
    }

    async fn samples(&mut self) -> Result<Vec<Bytes>> {
        Ok(self.tally.samples.lock().clone())
    }
}
