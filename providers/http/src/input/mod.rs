//! The `http` input.
//!
//! A [`socket`] accepts [`connection`]s, whose requests the [`table`] hands to a [`route`]. The
//! route checks credentials, reads the body through its [`intake`] and calls the engine.

mod auth;
mod connection;
mod intake;
mod origin;
mod reply;
mod route;
mod socket;
mod table;
mod tls;

use std::any::Any;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::Method;
use pipe_api::config::{ByteSize, Fields};
use pipe_api::{Context, Error, InputSpec, InputTraits, Source, Unhandled};

use crate::signature::Verifier;
use auth::Gate;
use origin::Pattern;
use socket::HttpListener;
pub use socket::Sockets;
use tls::ServerTls;

const HEALTH_PATH: &str = "/_health";

pub struct HttpInput {
    settings: Arc<Settings>,
    sockets: Arc<Sockets>,
}

struct Settings {
    server: Option<String>,
    port: u16,
    pattern: Arc<Pattern>,
    methods: Vec<Method>,
    max_body: usize,
    read_timeout: Duration,
    max_connections: usize,
    tls: Option<ServerTls>,
    gate: Option<Gate>,
    verifier: Option<Verifier>,
}

impl HttpInput {
    pub fn configure(fields: &mut Fields<'_>, sockets: Arc<Sockets>) -> Self {
        let settings = Settings {
            server: fields.optional("server", "The address to listen on: 127.0.0.1, or 0.0.0.0 in the image."),
            port: fields.required("port", "The port, which inputs may share."),
            pattern: Arc::new(Pattern::declare(fields)),
            methods: declare_methods(fields),
            max_body: fields.positive::<ByteSize>("max_body", "32MiB", "The largest body, before and after gzip.").0,
            read_timeout: fields.positive("read_timeout", "30s", "How long the headers, and then the body, may take."),
            max_connections: fields.positive("max_connections", 4096, "The most open connections on the port."),
            tls: ServerTls::declare(fields),
            gate: Gate::declare(fields),
            verifier: Verifier::declare(fields),
        };
        if settings.port == 0 {
            fields.invalid("port", "expected a port from 1 to 65535");
        }
        if settings.pattern.text == HEALTH_PATH && settings.methods.contains(&Method::GET) {
            fields.invalid("path", format!("the listener answers `GET {HEALTH_PATH}` itself; choose another path"));
        }
        Self { settings: Arc::new(settings), sockets }
    }
}

fn declare_methods(fields: &mut Fields<'_>) -> Vec<Method> {
    let names: Vec<String> = fields.defaulted("method", "POST", "The methods that are accepted.");
    let methods: Result<Vec<Method>, _> = names.iter().map(|name| name.to_ascii_uppercase().parse()).collect();
    let methods = methods.unwrap_or_default();
    if methods.is_empty() {
        fields.invalid("method", "expected a method or a list of them, such as [\"POST\", \"PUT\"]");
    }
    methods
}

#[async_trait]
impl InputSpec for HttpInput {
    fn traits(&self) -> InputTraits {
        InputTraits { answers: true, http: true, ..InputTraits::new(Unhandled::Answer) }
    }

    fn conflict(&self, other: &dyn InputSpec) -> Option<String> {
        let (ours, theirs) = (&self.settings, &(other as &dyn Any).downcast_ref::<Self>()?.settings);
        // Port 0 stands in for one that is not known.
        if ours.port != theirs.port || ours.port == 0 {
            return None;
        }
        let reason = if ours.pattern.collides_with(&theirs.pattern)
            && ours.methods.iter().any(|method| theirs.methods.contains(method))
        {
            "they have the same port, path and method; change one of the three"
        } else if ours.tls != theirs.tls {
            "they share a port but not their TLS settings; make those equal, or use two ports"
        } else if ours.covers(theirs) || theirs.covers(ours) {
            "they share a port, but only one listens on every address; give both the same `server`"
        } else {
            return None;
        };
        Some(reason.into())
    }

    async fn open(&self, context: &Context) -> Result<Source, Error> {
        let address = self.settings.address(context).await?;
        let listener = HttpListener::new(self.sockets.clone(), address, self.settings.clone(), context.monitor.clone());
        Ok(Source::Listener(Box::new(listener)))
    }
}

impl Settings {
    fn ip(&self) -> Option<IpAddr> {
        self.server.as_ref()?.trim_matches(['[', ']']).parse().ok()
    }

    /// Whether this input's socket would take the address that `other` names.
    fn covers(&self, other: &Self) -> bool {
        self.ip().is_some_and(|ip| ip.is_unspecified()) && other.server.is_some() && other.ip() != self.ip()
    }

    async fn address(&self, context: &Context) -> Result<SocketAddr, Error> {
        let Some(name) = self.server.as_deref().filter(|_| self.ip().is_none()) else {
            return Ok(SocketAddr::new(self.ip().unwrap_or_else(|| context.host.listen_address()), self.port));
        };
        let unknown = || Error::permanent("cannot resolve `server`; give one of this machine's IP addresses");
        let addresses = tokio::net::lookup_host((name, self.port)).await.map_err(|error| unknown().because(&error))?;
        addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(unknown)
    }
}
