//! Where requests go: the address fields, and a URL made ready for the wire.
//!
//! No error quotes a URL. Its path is often the secret, as with a chat service's webhook.

use std::net::Ipv6Addr;
use std::sync::Arc;

use http::{HeaderValue, Uri};
use percent_encoding::percent_decode_str;
use pipe_api::Error;
use pipe_api::config::{Fields, Place, Templated, Text};
use url::{Position, Url};

use super::pool::{Pool, Pools};
use crate::headers::{authorization, basic_credentials};

/// `url`, or the parts that stand for it.
pub struct Address {
    url: Option<Text>,
    server: Option<Text>,
    port: Option<u16>,
    path: Option<Text>,
    allow_hosts: Vec<String>,
}

impl Address {
    pub fn declare(fields: &mut Fields<'_>) -> Self {
        Self {
            url: fields.optional("url", "Where requests go."),
            server: fields.optional("server", "The host, in place of `url`."),
            port: fields.optional("port", "The port on `server`; by default the protocol's own."),
            path: fields.optional("path", "The path and query on `server`."),
            allow_hosts: fields.optional("allow_hosts", "The hosts that a placeholder may choose.").unwrap_or_default(),
        }
    }

    pub fn into_url(self, fields: &mut Fields<'_>, is_https: bool) -> Templated {
        let (name, text) = match (self.url, self.server) {
            (Some(url), _) => {
                for part in ["protocol", "server", "port", "path"] {
                    if fields.has(part) {
                        fields.invalid(part, format!("`url` is the whole address; move `{part}` into it"));
                    }
                }
                ("url", url)
            }
            (None, Some(server)) => {
                let is_in_path = !server.has_placeholders() && self.path.as_ref().is_some_and(Text::has_placeholders);
                if server.expose().contains("://") {
                    fields.invalid("server", "`server` is only the host; give a whole address as `url`");
                }
                (if is_in_path { "path" } else { "server" }, join(is_https, server, self.port, self.path))
            }
            (None, None) => {
                fields.invalid(
                    if fields.has("server") { "server" } else { "url" },
                    "this output needs `url`, or `server`",
                );
                return Templated::Constant(String::new());
            }
        };
        fields.mask_url(&text.expose());
        let stands_in = text.stands_in;
        let url = fields.templated(name, text, Place::Url { allow_hosts: self.allow_hosts });
        match sample(&url).filter(|_| !stands_in) {
            Some(Ok(sample)) => user_info(&sample).into_iter().for_each(|credentials| fields.mask(&credentials)),
            Some(Err(error)) => fields.invalid(name, error),
            None => {}
        }
        url
    }
}

/// The URL with stand-ins for its placeholders; `None` when too little of it is known at load.
pub fn sample(url: &Templated) -> Option<Result<Url, Error>> {
    // A port needs a digit, and the end of a host name a letter.
    let (with_digits, with_letters) = (url.skeleton("0")?, url.skeleton("x")?);
    let has_known_start = with_digits.bytes().next() == with_letters.bytes().next();
    has_known_start.then(|| parse(&with_digits).or_else(|_| parse(&with_letters)))
}

fn join(is_https: bool, server: Text, port: Option<u16>, path: Option<Text>) -> Text {
    let mut url = Text::source(if is_https { "https://" } else { "http://" });
    url.append(server.expose().parse::<Ipv6Addr>().map_or(server, |ip| Text::constant(format!("[{ip}]"))));
    if let Some(port) = port {
        url.append(Text::constant(format!(":{port}")));
    }
    if let Some(path) = path {
        url.append(Text::source(if path.expose().starts_with('/') { "" } else { "/" }));
        url.append(path);
    }
    url
}

pub fn parse(text: &str) -> Result<Url, Error> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
            Err(Error::permanent("the URL must start with `http://` or `https://`"))
        }
        Err(error) => Err(invalid(error)),
    }
}

fn invalid(error: impl std::error::Error) -> Error {
    Error::permanent("the URL is not valid").because(&error)
}

/// A URL's user and password, as basic credentials.
pub fn user_info(url: &Url) -> Option<String> {
    let decode = |text| percent_decode_str(text).collect::<Vec<u8>>();
    let (user, password) = (url.username(), url.password().unwrap_or_default());
    (!user.is_empty() || !password.is_empty()).then(|| basic_credentials(&decode(user), &decode(password)))
}

pub struct Target {
    pub pool: Arc<Pool>,
    /// Absolute, without user info.
    pub uri: Uri,
    /// Only the path and query.
    pub path: Uri,
    pub authorization: Option<HeaderValue>,
}

impl Target {
    pub fn new(text: &str, pools: &Pools) -> Result<Self, Error> {
        let url = parse(text)?;
        let uri = [url.scheme(), "://", &url[Position::BeforeHost..Position::AfterQuery]].concat();
        let uri = Uri::try_from(uri).map_err(invalid)?;
        Ok(Self {
            pool: pools.of(&uri)?,
            path: uri.path_and_query().cloned().map(Uri::from).unwrap_or_default(),
            uri,
            authorization: user_info(&url).and_then(|credentials| authorization("Basic", &credentials)),
        })
    }
}
