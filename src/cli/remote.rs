//! The way to a running gateway's admin port.

use std::error::Error;
use std::fmt::Display;
use std::time::Duration;

use clap::Args;
use reqwest::{Client, Response, Url};
use tokio::time::timeout;

use super::run::ADMIN_PORT;
use super::{Exit, fail};

/// Shorter than the timeout of the image's health check.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Args)]
pub struct Remote {
    /// The gateway's admin port, as HOST:PORT or a URL
    #[arg(long, env = "PIPE_ADMIN", value_name = "ADDR", default_value_t = format!("127.0.0.1:{ADMIN_PORT}"))]
    admin: String,
    /// The gateway's --admin-token
    #[arg(long, env = "PIPE_ADMIN_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    admin_token: Option<String>,
}

impl Remote {
    /// Returns once the headers have arrived, whatever the status.
    pub async fn get(&self, segments: &[&str]) -> Result<Response, Exit> {
        let url = self.url(segments).ok_or_else(|| {
            fail(Exit::Failed, "--admin (or PIPE_ADMIN) must be the HOST:PORT or URL of a gateway's admin port")
        })?;
        let origin = url.origin().ascii_serialization();
        let unreachable = |reason: &dyn Display| {
            fail(Exit::Failed, format!("no gateway answers at {origin}: {reason}; start one, or check --admin"))
        };
        let client = Client::builder().no_proxy().build().map_err(|error| unreachable(cause(&error)))?;
        let request = match &self.admin_token {
            Some(token) => client.get(url).bearer_auth(token.trim_ascii()),
            None => client.get(url),
        };
        let sent = timeout(ANSWER_TIMEOUT, request.send()).await.map_err(|_| unreachable(&"timed out"))?;
        sent.map_err(|error| unreachable(cause(&error)))
    }

    /// Takes what `pipe run --admin` takes, so that one variable serves both.
    fn url(&self, segments: &[&str]) -> Option<Url> {
        let address = match self.admin.rsplit_once(':')? {
            _ if self.admin.contains("://") => self.admin.clone(),
            ("" | "0.0.0.0", port) => format!("http://127.0.0.1:{port}"),
            ("[::]", port) => format!("http://[::1]:{port}"),
            _ => format!("http://{}", self.admin),
        };
        let mut url = Url::parse(&address).ok()?;
        url.path_segments_mut().ok()?.pop_if_empty().extend(segments);
        Some(url)
    }
}

pub fn block_on(command: impl Future<Output = Result<(), Exit>>) -> Result<(), Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| fail(Exit::Failed, format!("cannot start: {error}")))?.block_on(command)
}

fn cause<'a>(error: &'a (dyn Error + 'static)) -> &'a dyn Display {
    error.source().map_or(error, cause)
}
