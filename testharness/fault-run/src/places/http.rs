use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use axum::Router;
use axum::extract::{Path, State};
use axum::response::Response;
use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;
use pipe_testharness::{free_port, http_client};

use super::{Block, Destination, Seat, Source};
use crate::lab::Lab;
use crate::message::Message;
use crate::routes::{Kind, Route};
use crate::schedule::{Fault, Strike};
use crate::web::{Reply, serve};

const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// A sender that tries any replica until it gets a 2xx, and never sends that message again.
pub struct Caller {
    ports: Vec<u16>,
    has_spool: bool,
    client: reqwest::Client,
    confirmed: RefCell<HashSet<usize>>,
}

impl Caller {
    pub fn new(lab: &Lab, route: Route) -> Self {
        let ports = Seat::all(lab, route.crew).map(|_| free_port()).collect();
        Self { ports, has_spool: route.from == Kind::Spool, client: http_client(), confirmed: RefCell::default() }
    }

    async fn post(&self, message: &Message) -> Result<()> {
        if !self.confirmed.borrow().contains(&message.number) {
            let url = format!("http://127.0.0.1:{}/in", self.ports[fastrand::usize(..self.ports.len())]);
            self.client.post(url).body(message.body.clone()).timeout(CALL_TIMEOUT).send().await?.error_for_status()?;
            self.confirmed.borrow_mut().insert(message.number);
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Source for Caller {
    fn input(&self, seat: Seat<'_>) -> Block {
        let block = Block::new("http", &[("port", &self.ports[seat.index].to_string()), ("path", "/in")]);
        if self.has_spool { block.with("spool {}") } else { block }
    }

    async fn send(&self, round: &[Message]) -> Result<()> {
        join_all(round.iter().map(|message| self.post(message))).await.into_iter().collect::<Result<()>>()?;
        self.confirmed.borrow_mut().clear();
        Ok(())
    }
}

/// One server, with a path for each route that ends in HTTP.
#[derive(Default)]
pub struct Web(Mutex<HashMap<String, Inbox>>);

#[derive(Default)]
struct Inbox {
    bodies: Vec<Bytes>,
    fault: Option<Fault>,
}

impl Web {
    /// Gives its address.
    pub async fn serve(self: Arc<Self>) -> Result<String> {
        serve(Router::new().route("/{name}", axum::routing::post(answer)).with_state(self)).await
    }

    pub fn endpoint(self: &Arc<Self>, name: String) -> Endpoint {
        Endpoint { web: self.clone(), name }
    }

    fn inbox<T>(&self, name: &str, look: impl FnOnce(&mut Inbox) -> T) -> T {
        look(self.0.lock().entry(name.into()).or_default())
    }
}

async fn answer(State(web): State<Arc<Web>>, Path(name): Path<String>, body: Bytes) -> Response {
    // Uneven, so that requests sent side by side change places, and faults find some under way.
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..60))).await;
    let reply = Reply::under(web.inbox(&name, |inbox| inbox.fault));
    if reply.is_taken {
        web.inbox(&name, |inbox| inbox.bodies.push(body));
    }
    reply.send(()).await
}

pub struct Endpoint {
    web: Arc<Web>,
    name: String,
}

#[async_trait(?Send)]
impl Destination for Endpoint {
    fn output(&self, seat: Seat<'_>) -> Block {
        Block::new("http", &[("url", &format!("{}/{}", seat.url("http"), self.name))])
    }

    async fn receive(&self) -> Result<Vec<Bytes>> {
        Ok(self.web.inbox(&self.name, |inbox| std::mem::take(&mut inbox.bodies)))
    }

    fn faults(&self) -> &'static [Fault] {
        &[Fault::Fail, Fault::FailSome, Fault::FailAfterTaking, Fault::Refuse, Fault::Hang, Fault::Throttle]
    }

    async fn suffer(&self, strike: Strike) -> Result<()> {
        self.web.inbox(&self.name, |inbox| inbox.fault = Some(strike.fault));
        strike.last().await;
        self.web.inbox(&self.name, |inbox| inbox.fault = None);
        Ok(())
    }
}
