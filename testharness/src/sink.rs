use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::Response;
use axum::serve::ListenerExt;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::{eventually, free_port};

/// A request that a [`Sink`] got.
#[derive(Clone, Debug)]
pub struct Request {
    /// How many requests came before it.
    pub index: usize,
    pub at: Instant,
    pub method: String,
    /// The path and query, as sent.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| str::from_utf8(value.as_bytes()).expect("the header is text"))
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("the body is text")
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{:?} is not JSON: {error}", self.body))
    }
}

/// How a [`Sink`] answers: `Answer::status(429).header("retry-after", "1").after(delay)`.
#[must_use]
pub struct Answer {
    response: Response,
    delay: Duration,
}

impl Answer {
    pub fn ok() -> Self {
        Self::status(200)
    }

    pub fn status(status: u16) -> Self {
        let mut response = Response::default();
        *response.status_mut() = StatusCode::from_u16(status).expect("a valid status");
        Self { response, delay: Duration::ZERO }
    }

    /// Keeps the connection open and never answers.
    pub fn hang() -> Self {
        Self::ok().after(Duration::MAX)
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        let name: HeaderName = name.parse().expect("a valid header name");
        self.response.headers_mut().append(name, value.parse().expect("a valid header value"));
        self
    }

    pub fn body(mut self, body: impl Into<Body>) -> Self {
        *self.response.body_mut() = body.into();
        self
    }

    pub fn json(self, value: serde_json::Value) -> Self {
        self.header("content-type", "application/json").body(value.to_string())
    }

    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }
}

#[derive(Default)]
struct History {
    requests: Vec<Request>,
    accepted: Vec<Request>,
}

/// An HTTP destination that records what it gets. It stops listening on drop.
pub struct Sink {
    port: u16,
    history: Arc<Mutex<History>>,
    _stop: oneshot::Sender<()>,
}

impl Sink {
    /// Answers 200 to everything.
    pub async fn start() -> Self {
        Self::scripted(|_| async { Answer::ok() }).await
    }

    /// Answers as the script says. Requests run side by side.
    pub async fn scripted<F>(script: impl Fn(Request) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        Self::on_port(free_port(), script).await
    }

    /// For a destination that comes up after the gateway.
    pub async fn on_port<F>(port: u16, script: impl Fn(Request) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        let (stop, stopped) = oneshot::channel();
        let sink = Self { port, history: Arc::default(), _stop: stop };
        let (history, script) = (sink.history.clone(), Arc::new(script));
        let app = Router::new().fallback(move |request| async move { handle(request, &history, &*script).await });
        let listener = TcpListener::bind(("127.0.0.1", port)).await.expect("the sink's port is free");
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        tokio::spawn(axum::serve(listener, app).with_graceful_shutdown(async { _ = stopped.await }).into_future());
        sink
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// Every request, in the order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.history.lock().requests.clone()
    }

    /// The requests that were answered with a 2xx status, in the order of the answers.
    pub fn accepted(&self) -> Vec<Request> {
        self.history.lock().accepted.clone()
    }

    /// Waits for at least `count` requests, and gives all that there are.
    pub async fn wait_for(&self, count: usize) -> Vec<Request> {
        eventually(&format!("{count} requests"), async || self.history.lock().requests.len() >= count).await;
        self.requests()
    }

    pub async fn wait_for_accepted(&self, count: usize) -> Vec<Request> {
        eventually(&format!("{count} accepted requests"), async || self.history.lock().accepted.len() >= count).await;
        self.accepted()
    }
}

async fn handle<F: Future<Output = Answer>>(
    request: axum::extract::Request,
    history: &Mutex<History>,
    script: &impl Fn(Request) -> F,
) -> Result<Response, StatusCode> {
    let (head, body) = request.into_parts();
    let body = to_bytes(body, usize::MAX).await.map_err(|_| StatusCode::BAD_REQUEST)?;
    let request = {
        let requests = &mut history.lock().requests;
        let (method, path) = (head.method.to_string(), head.uri.to_string());
        let request = Request { index: requests.len(), at: Instant::now(), method, path, headers: head.headers, body };
        requests.push(request.clone());
        request
    };
    let Answer { response, delay } = script(request.clone()).await;
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    if response.status().is_success() {
        history.lock().accepted.push(request);
    }
    Ok(response)
}
