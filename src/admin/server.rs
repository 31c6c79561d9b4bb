//! Accepts connections, within limits.

use std::collections::VecDeque;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tower_service::Service;

const MOST_CONNECTIONS: usize = 128;
/// It closes idle connections too.
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const BUFFER_BYTES: usize = 64 << 10;

pub async fn run(mut listener: TcpListener, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(BUFFER_BYTES);
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let (socket, _) = Listener::accept(&mut listener).await;
        connections.retain(|connection| !connection.is_finished());
        // The oldest makes room, so that stalled clients cannot lock a health probe out.
        if connections.len() == MOST_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        let routes = routes.clone();
        let service = service_fn(move |request| routes.clone().call(request));
        connections.push_back(tokio::spawn(http.serve_connection(TokioIo::new(socket), service)));
    }
}
