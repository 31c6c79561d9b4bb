//! The `auth_basic` and `auth_bearer` blocks of an input.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{Digest, SHA256, digest};
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue};
use pipe_api::config::Fields;
use pipe_api::security::{BasicAuth, declare_bearer};

use super::reply::Rejection;
use crate::headers::basic_credentials;

/// Lets in the requests that bear any of the configured credentials.
pub struct Gate {
    /// Each scheme with a hash of its credentials: comparing hashes hides their length too.
    accepted: Vec<(&'static str, Digest)>,
    challenge: &'static str,
}

impl Gate {
    pub fn declare(fields: &mut Fields<'_>) -> Option<Self> {
        let mut accepted = Vec::new();
        let mut challenge = "Bearer";
        if let Some(BasicAuth { user, password }) = BasicAuth::declare(fields) {
            if user.is_empty() && password.expose().is_empty() {
                fields.invalid("auth_basic", "the user and the password are empty; set them, or remove `auth_basic`");
            }
            let credentials = basic_credentials(user.as_bytes(), password.expose().as_bytes());
            fields.mask(&credentials);
            accepted.push(("Basic", digest(&SHA256, credentials.as_bytes())));
            challenge = "Basic realm=\"pipe\", charset=\"UTF-8\"";
        }
        accepted.extend(declare_bearer(fields).map(|token| ("Bearer", digest(&SHA256, token.expose().as_bytes()))));
        (!accepted.is_empty()).then_some(Self { accepted, challenge })
    }

    /// Takes the credentials out of `headers` and checks them.
    pub fn admit(&self, headers: &mut HeaderMap) -> Result<(), Rejection> {
        let message = match headers.remove(AUTHORIZATION) {
            Some(header) if self.accepts(&header) => return Ok(()),
            Some(_) => "the credentials are wrong",
            None => "the `authorization` header is missing",
        };
        Err(Rejection::unauthorized(message).with_header(WWW_AUTHENTICATE, HeaderValue::from_static(self.challenge)))
    }

    fn accepts(&self, header: &HeaderValue) -> bool {
        let Some((scheme, credentials)) = str::from_utf8(header.as_bytes()).ok().and_then(|text| text.split_once(' '))
        else {
            return false;
        };
        let given = digest(&SHA256, credentials.trim_start().as_bytes());
        self.accepted.iter().any(|(name, expected)| {
            name.eq_ignore_ascii_case(scheme) && verify_slices_are_equal(given.as_ref(), expected.as_ref()).is_ok()
        })
    }
}
