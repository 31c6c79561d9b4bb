//! The `store "redis"` block.

use std::time::Duration;

use pipe_api::config::{Fields, Pem};
use pipe_api::security::{BasicAuth, Tls};
use pipe_api::{Context, Error, Store, StoreSpec, async_trait};
use redis::{Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, TlsCertificates};

use crate::link::Link;
use crate::store::RedisStore;

const BAD_URL: &str = "bad `url`: expected a URL such as \"redis://host:6379/0\", or \"rediss://host\" for TLS";

pub struct RedisSpec {
    /// `None` when the URL is bad or not known yet.
    server: Option<ConnectionInfo>,
    tls: Option<Tls>,
    timeout: Duration,
}

impl RedisSpec {
    pub fn configure(fields: &mut Fields<'_>) -> Self {
        let url: String = fields.required("url", "The server, as `redis://[user:password@]host[:port][/database]`.");
        let timeout = fields.positive("timeout", "5s", "How long a call may take before Redis counts as down.");
        let (login, tls) = (BasicAuth::declare(fields), Tls::declare(fields));
        fields.mask_url(&url);

        let mut server = url.trim().into_connection_info().ok();
        match server.as_ref().map(|server| (server.addr(), server.redis_settings().password())) {
            None => fields.invalid("url", BAD_URL),
            Some((ConnectionAddr::TcpTls { insecure: true, .. }, _)) => fields
                .invalid("url", "`#insecure` is not supported; name the server's authority in `tls_config` instead"),
            Some((ConnectionAddr::Unix(_), _)) if tls.is_some() => {
                fields.invalid("url", "a Unix socket cannot carry TLS; remove `tls_config` and `auth_mtls`");
            }
            Some((_, Some(_))) if login.is_some() => {
                fields.invalid("auth_basic", "`url` has a password too; keep one of them");
            }
            Some(_) => {}
        }
        if let Some(login) = &login {
            server = server.map(|server| with_login(server, login));
        }
        Self { server, tls, timeout }
    }

    fn client(&self) -> Result<Client, Error> {
        let server = self.server.clone().ok_or_else(|| Error::permanent(BAD_URL))?;
        let client = match &self.tls {
            Some(tls) => Client::build_with_tls(with_tls(server), certificates(tls)?),
            None => Client::open(server),
        };
        client.map_err(|error| Error::permanent("cannot set up the Redis client").because(&error))
    }
}

#[async_trait]
impl StoreSpec for RedisSpec {
    async fn open(&self, context: &Context) -> Result<Box<dyn Store>, Error> {
        let link = Link::open(self.client()?, self.timeout, context.monitor.clone()).await?;
        Ok(Box::new(RedisStore::new(link)))
    }
}

fn with_login(server: ConnectionInfo, login: &BasicAuth) -> ConnectionInfo {
    let mut settings = server.redis_settings().clone().set_password(login.password.expose());
    if !login.user.is_empty() {
        settings = settings.set_username(&login.user);
    }
    server.set_redis_settings(settings)
}

/// A TLS block turns TLS on, whatever the URL's scheme.
fn with_tls(server: ConnectionInfo) -> ConnectionInfo {
    match server.addr().clone() {
        ConnectionAddr::Tcp(host, port) => {
            server.set_addr(ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None })
        }
        _ => server,
    }
}

fn certificates(tls: &Tls) -> Result<TlsCertificates, Error> {
    // The client builds its own configuration; this one is made for its checks.
    tls.client_config()?;
    let bytes = |pem: &Pem| pem.expose().as_bytes().to_vec();
    let identity = |(chain, key): &(Pem, Pem)| ClientTlsConfig { client_cert: bytes(chain), client_key: bytes(key) };
    Ok(TlsCertificates {
        client_tls: tls.identity.as_ref().map(identity),
        root_cert: tls.authorities.as_ref().map(bytes),
    })
}
