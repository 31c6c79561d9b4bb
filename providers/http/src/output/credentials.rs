//! How an output proves who it is.

use http::HeaderValue;
use pipe_api::config::Fields;
use pipe_api::security::{BasicAuth, declare_bearer};
use url::Url;

use super::oauth2::Grant;
use super::target::user_info;
use crate::headers::{authorization, basic_credentials};

#[derive(Clone)]
pub enum Credentials {
    /// The value of `Authorization`.
    Fixed(HeaderValue),
    OAuth2(Grant),
}

impl Credentials {
    /// `url` is the destination's, as far as it is known at load.
    pub fn declare(fields: &mut Fields<'_>, url: Option<&Url>) -> Option<Self> {
        let basic = BasicAuth::declare(fields).and_then(|BasicAuth { user, password }| {
            let credentials = basic_credentials(user.as_bytes(), password.expose().as_bytes());
            fields.mask(&credentials);
            authorization("Basic", &credentials)
        });
        let bearer = declare_bearer(fields).and_then(|token| {
            let header = authorization("Bearer", token.expose());
            if header.is_none() {
                fields.invalid("auth_bearer", "the token holds a line break or another control character; remove it");
            }
            header
        });
        let grant = Grant::declare(fields);

        let given: Vec<_> =
            ["auth_basic", "auth_bearer", "auth_oauth2"].into_iter().filter(|name| fields.has(name)).collect();
        let allowed = usize::from(url.and_then(user_info).is_none());
        for name in given.into_iter().skip(allowed) {
            fields.invalid(name, "a request has one `Authorization`: keep one `auth_` block, or the URL's user info");
        }
        basic.or(bearer).map(Self::Fixed).or(grant.map(Self::OAuth2))
    }

    pub fn uses_tls(&self) -> bool {
        matches!(self, Self::OAuth2(grant) if grant.uses_tls())
    }
}
