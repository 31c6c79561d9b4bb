//! The `http` output.
//!
//! The [`sender`] turns the engine's requests into calls on a [`target`], whose [`pool`] keeps
//! the connections that [`dial`] made.

mod batch;
mod credentials;
mod dial;
mod exchange;
mod oauth2;
mod pool;
mod sender;
mod status;
mod target;

use async_trait::async_trait;
use http::Method;
use pipe_api::config::{Fields, Place, Templated, Text};
use pipe_api::security::Tls;
use pipe_api::{Context, Error, Output, OutputSpec, OutputTraits};

use crate::signature::Signer;
use crate::{headers, tls};
use batch::Batch;
use credentials::Credentials;
use sender::Sender;
use status::Statuses;
use target::Address;

#[derive(Clone)]
pub struct HttpOutput {
    url: Templated,
    method: Option<Templated>,
    statuses: Statuses,
    batch: Option<Batch>,
    credentials: Option<Credentials>,
    signer: Option<Signer>,
    tls: Tls,
}

impl HttpOutput {
    pub fn configure(fields: &mut Fields<'_>) -> Self {
        let address = Address::declare(fields);
        let method = declare_method(fields);
        let (statuses, batch) = (Statuses::declare(fields), Batch::declare(fields));
        let tls = tls::Declared::declare(fields);
        let url = address.into_url(fields, tls.wants_https.unwrap_or(tls.blocks.is_some()));
        let sample = target::sample(&url).and_then(Result::ok);
        let credentials = Credentials::declare(fields, sample.as_ref());

        let is_plain = sample.is_some_and(|url| url.scheme() == "http");
        let has_use = !is_plain || credentials.as_ref().is_some_and(Credentials::uses_tls);
        if let Some(Err(error)) = tls.blocks.as_ref().map(|blocks| check_tls(blocks, has_use)) {
            tls.report(fields, error);
        }
        let signer = Signer::declare(fields);
        Self { url, method, statuses, batch, credentials, signer, tls: tls.blocks.unwrap_or_default() }
    }
}

fn declare_method(fields: &mut Fields<'_>) -> Option<Templated> {
    let text = fields.optional::<Text>("method", "POST, or GET for an `enrich` with no body of its own.")?;
    let method = fields.templated("method", text, Place::Header);
    if let Some(Err(error)) = method.constant().map(parse_method) {
        fields.invalid("method", error);
    }
    Some(method)
}

fn parse_method(text: &str) -> Result<Method, Error> {
    let method = text.trim().to_ascii_uppercase().parse().ok().filter(|method| method != Method::CONNECT);
    method.ok_or_else(|| Error::permanent("`method` must be an HTTP method, such as POST or PUT"))
}

/// Finds at load what would otherwise show at the first connection.
fn check_tls(blocks: &Tls, has_use: bool) -> Result<(), Error> {
    if !has_use {
        return Err(Error::permanent("the destination is `http`, which has no TLS; use `https`"));
    }
    blocks.client_config().map(drop)
}

#[async_trait]
impl OutputSpec for HttpOutput {
    fn traits(&self) -> OutputTraits {
        let traits = OutputTraits {
            http: true,
            replies: true,
            bodiless_lookups: self.method.as_ref().is_none_or(|method| {
                method.constant().is_some_and(|method| matches!(parse_method(method), Ok(Method::GET | Method::HEAD)))
            }),
            uses_id: true,
            max_headers: 1024,
            reserves_header: headers::is_hop_by_hop,
            holds_header: headers::can_carry,
            ..OutputTraits::default()
        };
        self.batch.map_or(traits, |batch| batch.amend(traits))
    }

    async fn open(&self, _: &Context) -> Result<Box<dyn Output>, Error> {
        Ok(Box::new(Sender::new(self.clone())?))
    }
}
