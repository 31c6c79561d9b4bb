//! Listening sockets, which inputs share and which outlive a reload.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use async_trait::async_trait;
use pipe_api::{Error, Inbox, Listener, Monitor};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{Mutex, oneshot};
use tokio::task::{self, AbortHandle, JoinError, JoinHandle, JoinSet};

use super::Settings;
use super::connection::{self, Activity};
use super::route::{Released, Route};
use super::table::Table;

const BACKLOG: u32 = 4096;

/// How long accepting rests when there is no room for another connection.
const PAUSE: Duration = Duration::from_millis(20);

/// Callers get half of the process's file descriptors at most, so that outputs can still connect.
static DESCRIPTORS_FOR_CALLERS: LazyLock<usize> = LazyLock::new(|| {
    rlimit::increase_nofile_limit(1 << 16).map_or(usize::MAX, |limit| (limit / 2).try_into().unwrap_or(usize::MAX))
});

/// Every socket that is open, by address.
#[derive(Default)]
pub struct Sockets(Mutex<HashMap<SocketAddr, Socket>>);

struct Socket {
    table: Arc<ArcSwap<Table>>,
    stop: oneshot::Sender<()>,
    accepting: JoinHandle<Connections>,
}

impl Sockets {
    async fn attach(&self, address: SocketAddr, route: Arc<Route>) -> Result<(), Error> {
        match self.0.lock().await.entry(address) {
            Entry::Occupied(socket) => {
                let table = &socket.get().table;
                table.store(Arc::new(Table::new([&[route], table.load().routes.as_slice()].concat())));
            }
            Entry::Vacant(place) => {
                let listener = bind(address).map_err(|error| {
                    Error::permanent(format!("cannot listen on {address}: {error}; change `port` or `server`"))
                })?;
                tracing::info!(%address, "listening");
                let table = Arc::new(ArcSwap::from_pointee(Table::new(vec![route])));
                let (stop, stopped) = oneshot::channel();
                place.insert(Socket { accepting: tokio::spawn(accept(listener, table.clone(), stopped)), table, stop });
            }
        }
        Ok(())
    }

    /// With its last route the socket closes, and the connections that are still open are returned.
    async fn detach(&self, address: SocketAddr, route: &Weak<Route>) -> Option<Connections> {
        let mut sockets = self.0.lock().await;
        let table = &sockets.get(&address)?.table;
        let mut routes = table.load().routes.clone();
        routes.retain(|other| Arc::as_ptr(other) != route.as_ptr());
        let is_last = routes.is_empty();
        table.store(Arc::new(Table::new(routes)));
        if !is_last {
            return None;
        }
        let socket = sockets.remove(&address)?;
        drop(socket.stop);
        socket.accepting.await.ok()
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn accept(listener: TcpListener, table: Arc<ArcSwap<Table>>, mut stopped: oneshot::Receiver<()>) -> Connections {
    let mut connections = Connections::default();
    let most = || table.load().max_connections().min(*DESCRIPTORS_FOR_CALLERS);
    let mut has_room = true;
    loop {
        tokio::select! {
            biased;
            _ = &mut stopped => return connections,
            Some(ended) = connections.tasks.join_next_with_id() => connections.forget(ended),
            () = async { tokio::time::sleep(PAUSE).await }, if !has_room => {}
            accepted = listener.accept(), if has_room => match accepted {
                Ok((stream, address)) => {
                    has_room = connections.make_room(most());
                    let (activity, retired) = Activity::new();
                    let serving = connection::serve(stream, address, table.clone(), activity.clone(), retired);
                    let task = connections.tasks.spawn(serving);
                    connections.open.insert(task.id(), (task, activity));
                    continue;
                }
                Err(error) => {
                    tracing::debug!(%error, "cannot accept a connection");
                    if error.kind() != io::ErrorKind::ConnectionAborted {
                        connections.make_room(connections.open.len());
                        tokio::time::sleep(PAUSE).await;
                    }
                }
            },
        }
        has_room = has_room || connections.could_take_another(most());
    }
}

#[derive(Default)]
struct Connections {
    tasks: JoinSet<()>,
    open: HashMap<task::Id, (AbortHandle, Arc<Activity>)>,
}

impl Connections {
    fn forget(&mut self, ended: Result<(task::Id, ()), JoinError>) {
        self.open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
    }

    fn could_take_another(&self, most: usize) -> bool {
        self.open.len() < most || self.open.values().any(|(_, activity)| activity.expendable_since().is_some())
    }

    /// Cuts the connections that have been silent longest until fewer than `most` are open. It
    /// fails when all of them wait for a delivery.
    fn make_room(&mut self, most: usize) -> bool {
        while self.open.len() >= most {
            let expendable =
                self.open.iter().filter_map(|(id, (_, activity))| Some((*id, activity.expendable_since()?)));
            let Some((id, _)) = expendable.min_by_key(|(_, since)| *since) else { return false };
            self.open.remove(&id).inspect(|(task, _)| task.abort());
        }
        true
    }

    async fn drain(mut self) {
        self.open.values().for_each(|(_, activity)| activity.retire());
        while self.tasks.join_next().await.is_some() {}
    }
}

/// One input's place on a socket.
pub struct HttpListener {
    sockets: Arc<Sockets>,
    address: SocketAddr,
    settings: Arc<Settings>,
    monitor: Arc<dyn Monitor>,
    serving: Mutex<Option<(Weak<Route>, Released)>>,
}

impl HttpListener {
    pub(super) fn new(
        sockets: Arc<Sockets>,
        address: SocketAddr,
        settings: Arc<Settings>,
        monitor: Arc<dyn Monitor>,
    ) -> Self {
        Self { sockets, address, settings, monitor, serving: Mutex::default() }
    }
}

#[async_trait]
impl Listener for HttpListener {
    async fn serve(&self, inbox: Arc<dyn Inbox>) -> Result<(), Error> {
        let (route, released) = Route::new(self.settings.clone(), self.monitor.clone(), inbox);
        let route = Arc::new(route);
        *self.serving.lock().await = Some((Arc::downgrade(&route), released));
        self.sockets.attach(self.address, route).await
    }

    async fn close(&self) {
        let Some((route, released)) = self.serving.lock().await.take() else { return };
        if let Some(connections) = self.sockets.detach(self.address, &route).await {
            connections.drain().await;
        }
        let _ = released.await;
    }
}
