//! Where Pub/Sub is, what its resources are called, and what its errors mean.

use std::time::Duration;

use google_cloud_auth::credentials::{self, Credentials, anonymous};
use google_cloud_gax::error::rpc::Code;
use pipe_api::config::Fields;
use pipe_api::{Error, ErrorKind};
use tokio::net::TcpStream;
use url::Url;

const GOOGLE: &str = "https://pubsub.googleapis.com";
const EMULATOR_VARIABLE: &str = "PUBSUB_EMULATOR_HOST";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The fields that inputs and outputs share.
#[derive(Clone)]
pub struct Service {
    project: Option<String>,
    endpoint: Option<Url>,
}

impl Service {
    /// `resource` is the value of the field `field`, with a stand-in for each placeholder.
    pub fn declare(fields: &mut Fields<'_>, field: &'static str, resource: Option<&str>) -> Self {
        let project: Option<String> = fields.optional("project", "The project's id, unless the name is a full path.");
        if project.as_ref().is_some_and(|project| !is_segment(project)) {
            fields.invalid("project", "bad `project`: expected a project's id, such as \"my-project\"");
        }
        match resource.map(|name| name.split('/').collect::<Vec<_>>()).as_deref() {
            Some(&[name]) if is_segment(name) && !fields.has("project") => {
                fields.invalid(field, format!("add `project`, or write \"projects/PROJECT/{field}s/NAME\""));
            }
            Some(&[name]) if is_segment(name) => {}
            Some(&["projects", id, kind, name])
                if is_segment(id) && is_segment(name) && kind == format!("{field}s") => {}
            Some(_) => {
                fields.invalid(field, format!("bad `{field}`: expected a name, or \"projects/PROJECT/{field}s/NAME\""))
            }
            None => {}
        }

        let help = "Another address than Google's; `http://` means an emulator, which gets no credentials.";
        let given = fields.optional::<String>("endpoint", help).filter(|endpoint| !endpoint.is_empty());
        given.iter().for_each(|endpoint| fields.mask_url(endpoint));
        let endpoint = given.as_deref().and_then(parse_endpoint);
        if given.is_some() && endpoint.is_none() {
            fields.invalid(
                "endpoint",
                "bad `endpoint`: expected \"https://host\", or \"http://host:port\" for an emulator",
            );
        }
        Self { project, endpoint }
    }

    /// The full name of a topic or a subscription.
    pub fn path(&self, collection: &str, name: &str) -> String {
        match &self.project {
            Some(project) if !name.contains('/') => format!("projects/{project}/{collection}/{name}"),
            _ => name.to_owned(),
        }
    }

    /// While the emulator's variable is set, nothing goes to Google, whatever `endpoint` says.
    pub fn endpoint(&self) -> Result<Endpoint, Error> {
        let emulator = std::env::var(EMULATOR_VARIABLE).ok().filter(|host| !host.trim().is_empty());
        let url = match (&self.endpoint, emulator) {
            (Some(url), emulator) if emulator.is_none() || url.scheme() == "http" => Some(url.clone()),
            (_, Some(host)) => parse_endpoint(&format!("http://{}", host.trim().trim_start_matches("http://"))),
            _ => parse_endpoint(GOOGLE),
        };
        url.map(Endpoint).ok_or_else(|| Error::permanent(format!("{EMULATOR_VARIABLE} must be `host:port`")))
    }
}

fn is_segment(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.~+%:".contains(&byte))
}

fn parse_endpoint(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    let is_bare = url.path() == "/" && url.query().is_none() && url.username().is_empty() && url.password().is_none();
    (matches!(url.scheme(), "http" | "https") && is_bare).then_some(url)
}

pub struct Endpoint(Url);

impl Endpoint {
    pub fn origin(&self) -> String {
        self.0.origin().ascii_serialization()
    }

    /// A token is never sent in plain text, nor even looked for.
    pub fn credentials(&self) -> Result<Credentials, Error> {
        if self.0.scheme() == "http" {
            return Ok(anonymous::Builder::new().build());
        }
        credentials::Builder::default().build().map_err(|error| {
            Error::permanent("cannot load Google credentials; check GOOGLE_APPLICATION_CREDENTIALS").because(&error)
        })
    }

    /// The client connects lazily and retries in silence, so this is how an outage comes to light.
    pub async fn probe(&self) -> Result<(), Error> {
        let (host, port) = (self.0.host_str().unwrap_or_default(), self.0.port_or_known_default().unwrap_or_default());
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(format!("{host}:{port}"))).await;
        let connected = connected.unwrap_or_else(|elapsed| Err(elapsed.into()));
        connected.map(drop).map_err(|error| Error::outage("cannot connect to Pub/Sub").because(&error))
    }
}

pub fn client_failed(error: impl std::error::Error) -> Error {
    Error::permanent("cannot set up the Pub/Sub client").because(&error)
}

/// Classifies the failure of a call about the topic or subscription in `field`.
pub fn classify(error: &google_cloud_pubsub::Error, field: &str) -> Error {
    let Some(status) = error.status() else {
        let kind =
            if error.is_connect() || error.is_authentication() { ErrorKind::Outage } else { ErrorKind::Transient };
        return Error::new(kind, "a call to Pub/Sub failed").because(error);
    };
    let (kind, advice) = match status.code {
        Code::NotFound => (ErrorKind::Permanent, format!("the {field} does not exist; make it, or correct `{field}`")),
        Code::InvalidArgument => (ErrorKind::Permanent, format!("Pub/Sub refused the request: {}", status.message)),
        Code::ResourceExhausted => (ErrorKind::Throttled, format!("a Pub/Sub quota is used up: {}", status.message)),
        code => (ErrorKind::Transient, format!("Pub/Sub answered {}: {}", code.name(), status.message)),
    };
    Error::new(kind, advice)
}
