//! Where a server is, how to log in, and the connection that results.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, Request, ServerAddr, Statistics};
use percent_encoding::percent_decode_str;
use pipe_api::config::{Fields, Pem, Secret};
use pipe_api::security::{BasicAuth, Tls, declare_bearer};
use pipe_api::{Context, Error, Monitor};
use tokio::sync::Notify;

/// The client gives a silent server up after three of these.
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// A client that is dropped while it reconnects ends only once it has got through.
const ABANDONED_DELAY: Duration = Duration::from_secs(20);
const ROUND_TRIP_TIMEOUT: Duration = Duration::from_secs(2);

/// The fields that every NATS block has.
pub struct Server {
    /// Without user info, which the client would ignore and log.
    pub addresses: Vec<ServerAddr>,
    login: Option<Login>,
    tls: Option<Tls>,
}

enum Login {
    Password { user: String, password: String },
    Token(Secret),
    UrlToken(String),
    Credentials(Pem),
}

impl Server {
    pub fn declare(fields: &mut Fields<'_>) -> Self {
        let urls: Vec<String> =
            fields.defaulted("server", "nats://127.0.0.1:4222", "The server's URL, or those of several in a cluster.");
        let urls: Vec<&str> = urls.iter().flat_map(|urls| urls.split(',')).map(str::trim).collect();
        urls.iter().for_each(|url| fields.mask_url(url));
        let addresses: Vec<ServerAddr> = urls.iter().filter_map(|url| parse_address(url)).collect();
        if addresses.is_empty() || addresses.len() < urls.len() {
            fields
                .invalid("server", "bad `server`: expected a URL such as \"nats://host:4222\" or \"tls://host:4222\"");
        }
        Self {
            login: Login::declare(fields, addresses.iter().find_map(Login::from_url)),
            tls: Tls::declare(fields),
            addresses: addresses.into_iter().filter_map(without_user_info).collect(),
        }
    }

    /// Each block has a connection of its own, so that one's backlog never delays another's replies.
    pub async fn connect(&self, context: &Context) -> Result<Connection, Error> {
        let lost = Arc::new(Notify::new());
        // The client may outlive its block, and must keep nothing alive.
        let (name, monitor) = (context.name.clone(), Arc::downgrade(&context.monitor));
        let (on_loss, in_use) = (Arc::downgrade(&lost), Arc::downgrade(&lost));
        let mut options = ConnectOptions::new()
            .name(format!("pipe {name}"))
            .ping_interval(PING_INTERVAL)
            .reconnect_delay_callback(move |attempts| match in_use.strong_count() {
                0 => ABANDONED_DELAY,
                _ => Duration::from_millis(100 * (attempts.clamp(1, 11) as u64 - 1)),
            })
            .event_callback(move |event| {
                if let (Some(monitor), Some(lost)) = (monitor.upgrade(), on_loss.upgrade()) {
                    report(event, &name, monitor.as_ref(), &lost);
                }
                std::future::ready(())
            });
        if let Some(login) = &self.login {
            options = login.apply(options)?;
        }
        if let Some(tls) = &self.tls {
            options = options.require_tls(true).tls_client_config(tls.client_config()?);
        }
        let client = options.connect(self.addresses.as_slice()).await.map_err(|error| match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => Error::permanent(
                "the NATS server refused the login; check `auth_basic`, `auth_bearer`, `auth_mtls` or `credentials`",
            ),
            ConnectErrorKind::Tls => {
                Error::outage("cannot set up TLS with the NATS server; check `tls_config`").because(&error)
            }
            _ => Error::outage("cannot connect to the NATS server").because(&error),
        })?;
        Ok(Connection { statistics: client.statistics(), client, lost })
    }
}

fn parse_address(url: &str) -> Option<ServerAddr> {
    url.parse().ok().filter(|address: &ServerAddr| !address.is_websocket() && !address.host().is_empty())
}

fn without_user_info(address: ServerAddr) -> Option<ServerAddr> {
    let mut url = address.into_inner();
    url.set_password(None).and(url.set_username("")).ok()?;
    ServerAddr::from_url(url).ok()
}

fn report(event: Event, name: &str, monitor: &dyn Monitor, lost: &Notify) {
    match event {
        Event::Connected => monitor.connected(),
        Event::Disconnected => {
            monitor.disconnected("the connection to the NATS server was lost");
            lost.notify_waiters();
        }
        Event::SlowConsumer(_) => monitor.dropped(1),
        Event::ServerError(error) => tracing::warn!(provider = name, %error, "the NATS server reported an error"),
        _ => {}
    }
}

impl Login {
    fn declare(fields: &mut Fields<'_>, in_url: Option<Self>) -> Option<Self> {
        let credentials = fields.optional("credentials", "A `.creds` file, which holds a user's JWT and seed.");
        let credentials = credentials.map(Self::Credentials);
        if let Some(Err(error)) = credentials.as_ref().map(|login| login.apply(ConnectOptions::new())) {
            fields.invalid("credentials", error);
        }
        let basic = BasicAuth::declare(fields)
            .map(|basic| Self::Password { user: basic.user, password: basic.password.expose().to_owned() });
        let bearer = declare_bearer(fields).map(Self::Token);

        let given = [("server", in_url), ("credentials", credentials), ("auth_basic", basic), ("auth_bearer", bearer)];
        let mut given = given.into_iter().filter_map(|(name, login)| Some((name, login?)));
        let (first, login) = given.next()?;
        for (other, _) in given {
            fields.invalid(other, format!("both `{first}` and `{other}` say how to log in; keep one of them"));
        }
        Some(login)
    }

    fn from_url(address: &ServerAddr) -> Option<Self> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let user = decode(address.username()?);
        Some(match address.password() {
            Some(password) => Self::Password { user, password: decode(password) },
            None => Self::UrlToken(user),
        })
    }

    fn apply(&self, options: ConnectOptions) -> Result<ConnectOptions, Error> {
        match self {
            Self::Password { user, password } => Ok(options.user_and_password(user.clone(), password.clone())),
            Self::Token(token) => Ok(options.token(token.expose().to_owned())),
            Self::UrlToken(token) => Ok(options.token(token.clone())),
            // The parser wants a line break after the last line, and `file()` drops it.
            Self::Credentials(text) => options.credentials(&format!("{}\n", text.expose())).map_err(|_| {
                Error::permanent("`credentials` holds no user JWT and seed; give a `.creds` file as `nsc` writes it")
            }),
        }
    }
}

/// A client that reconnects by itself. What was in transit when it had to is gone.
#[derive(Clone)]
pub struct Connection {
    pub client: Client,
    statistics: Arc<Statistics>,
    lost: Arc<Notify>,
}

impl Connection {
    /// Changes with each reconnection, before anything is read from the new socket.
    pub fn generation(&self) -> u64 {
        self.statistics.connects.load(Relaxed)
    }

    /// Runs `work`, which fails when the server is away or the connection is lost meanwhile.
    pub async fn while_up<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let lost = self.lost.notified();
        if self.client.connection_state() != State::Connected {
            return Err(connection_lost());
        }
        tokio::select! {
            biased;
            result = work => result,
            () = lost => Err(connection_lost()),
        }
    }

    /// Returns once the server has read all that was sent so far.
    ///
    /// The client's `flush` only empties its own buffer, so this asks a subject that nobody serves
    /// and waits for the server to say so.
    pub async fn round_trip(&self) -> Result<(), Error> {
        let request = Request::new().timeout(Some(ROUND_TRIP_TIMEOUT));
        self.while_up(async {
            match self.client.send_request(self.client.new_inbox(), request).await {
                Err(error) if error.kind() != async_nats::RequestErrorKind::NoResponders => {
                    Err(Error::transient("the NATS server did not answer").because(&error))
                }
                _ => Ok(()),
            }
        })
        .await
    }
}

pub fn connection_lost() -> Error {
    Error::outage("the connection to the NATS server is down")
}

/// The client fails to queue a command only when its connection has ended for good.
pub fn client_failed(error: impl std::error::Error) -> Error {
    Error::outage("the NATS client failed").because(&error)
}
