//! Who may see message contents.

use std::net::IpAddr;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{Digest, SHA256, digest};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;

pub enum Access {
    /// Digests are compared, so that the time taken does not tell the token's length either.
    Token(Digest),
    Loopback,
    Nobody,
}

/// Why a request may not see message contents.
#[derive(Clone, Copy, Serialize)]
pub struct Denied {
    /// The right token would be let in.
    wants_token: bool,
    reason: &'static str,
}

impl Access {
    pub fn new(token: Option<&str>, is_bound_to_loopback: bool) -> Self {
        // HTTP drops the white space around a header, and a token from a file ends in a line break.
        match token.map(str::trim_ascii).filter(|token| !token.is_empty()) {
            Some(token) => Self::Token(digest(&SHA256, token.as_bytes())),
            None if is_bound_to_loopback => Self::Loopback,
            None => Self::Nobody,
        }
    }

    pub fn check(&self, headers: &HeaderMap) -> Result<(), Denied> {
        let reason = match self {
            Self::Token(token) if bears(headers, token) => return Ok(()),
            Self::Loopback if names_loopback(headers) => return Ok(()),
            Self::Token(_) => "message contents need the gateway's --admin-token",
            Self::Loopback => "message contents are served only to a loopback host name, or with --admin-token",
            Self::Nobody => {
                "the admin port is not on loopback, so start the gateway with --admin-token to see message contents"
            }
        };
        Err(Denied { wants_token: matches!(self, Self::Token(_)), reason })
    }
}

fn bears(headers: &HeaderMap, token: &Digest) -> bool {
    const SCHEME: &[u8] = b"bearer ";
    let credentials =
        headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(SCHEME.len()));
    credentials.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case(SCHEME)
            && verify_slices_are_equal(digest(&SHA256, given.trim_ascii()).as_ref(), token.as_ref()).is_ok()
    })
}

/// A web page can point its own host name at 127.0.0.1, but the browser then sends that name.
fn names_loopback(headers: &HeaderMap) -> bool {
    let authority = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    authority.is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    })
}

impl IntoResponse for Denied {
    fn into_response(self) -> Response {
        match self.wants_token {
            true => (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], self.reason).into_response(),
            false => (StatusCode::FORBIDDEN, self.reason).into_response(),
        }
    }
}
