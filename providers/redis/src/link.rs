//! The one connection that all calls share, and the task that keeps it up.
//!
//! The client's connection manager would make every call wait while it reconnects, and keeps a
//! connection that has gone silent. Here calls fail at once until Redis answers again.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pipe_api::{Error, Monitor};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, ErrorKind, RedisError, RedisResult, ServerErrorKind};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

const PING_INTERVAL: Duration = Duration::from_secs(1);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(250);

pub struct Link {
    shared: Arc<Shared>,
    _keeper: AbortOnDropHandle<()>,
}

struct Shared {
    client: Client,
    config: AsyncConnectionConfig,
    /// The connection, or why there is none.
    state: Mutex<Result<MultiplexedConnection, Error>>,
    /// A call has failed, so the connection is tested now.
    suspect: Notify,
    monitor: Arc<dyn Monitor>,
}

impl Link {
    /// Fails only on a refused login, which would otherwise leave every message unchecked for good.
    pub async fn open(client: Client, patience: Duration, monitor: Arc<dyn Monitor>) -> Result<Self, Error> {
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(Some(patience)).set_response_timeout(Some(patience));
        let state = Mutex::new(Err(Error::transient("not connected to Redis yet")));
        let shared = Arc::new(Shared { client, config, state, suspect: Notify::new(), monitor });
        let first = shared.connect().await;
        if first.as_ref().is_err_and(is_refused_login) {
            return Err(Error::permanent("Redis refused the login; check the password in `url` or `auth_basic`"));
        }
        shared.record(first);
        Ok(Self { _keeper: AbortOnDropHandle::new(tokio::spawn(shared.clone().keep_up())), shared })
    }

    /// Calls that overlap are pipelined.
    pub async fn call<T, F>(&self, call: impl FnOnce(MultiplexedConnection) -> F) -> Result<T, Error>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let connection = self.shared.state.lock().clone()?;
        call(connection).await.map_err(|error| {
            // After a failover the old primary still answers, while the name may lead to the new one.
            if error.kind() == ErrorKind::Server(ServerErrorKind::ReadOnly) {
                self.shared.record(Err(error.clone()));
            }
            self.shared.suspect.notify_one();
            Error::transient("a call to Redis failed").because(&error)
        })
    }
}

impl Shared {
    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        ping(self.client.get_multiplexed_async_connection_with_config(&self.config).await?).await
    }

    async fn keep_up(self: Arc<Self>) {
        loop {
            let connection = self.state.lock().clone();
            if let Ok(connection) = connection {
                if ping(connection).await.is_ok() {
                    timeout(PING_INTERVAL, self.suspect.notified()).await.ok();
                    continue;
                }
                *self.state.lock() = Err(Error::transient("the connection to Redis was lost"));
            } else {
                sleep(RECONNECT_INTERVAL).await;
            }
            self.record(self.connect().await);
        }
    }

    fn record(&self, outcome: RedisResult<MultiplexedConnection>) {
        let outcome = outcome.map_err(|error| Error::transient("cannot use Redis").because(&error));
        match &outcome {
            Ok(_) => self.monitor.connected(),
            Err(error) => self.monitor.disconnected(&error.to_string()),
        }
        *self.state.lock() = outcome;
    }
}

async fn ping(mut connection: MultiplexedConnection) -> RedisResult<MultiplexedConnection> {
    match redis::cmd("PING").exec_async(&mut connection).await {
        // A user who may not ping has had an answer all the same.
        Err(error) if error.code() != Some("NOPERM") => Err(error),
        _ => Ok(connection),
    }
}

fn is_refused_login(error: &RedisError) -> bool {
    error.kind() == ErrorKind::AuthenticationFailed
        || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"))
        // The client drops the code when it is the choice of a database that was refused.
        || error.detail().is_some_and(|detail| detail.starts_with("Authentication required"))
}
