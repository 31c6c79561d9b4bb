//! An input's `path`, and the `ID` and `Meta` of the requests that match it.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use http::{Method, Uri};
use matchit::Router;
use percent_encoding::{CONTROLS, percent_decode_str, utf8_percent_encode};
use pipe_api::config::Fields;
use pipe_api::{Meta, Origin};

/// A path that may have parameters: `/hooks/{id}`.
pub struct Pattern {
    /// Percent-encoded, as requests spell it.
    pub text: String,
    router: Router<()>,
}

impl Pattern {
    pub fn declare(fields: &mut Fields<'_>) -> Self {
        let path: String = fields.defaulted("path", "/", "The path; `{id}` matches a segment and `{*rest}` the rest.");
        let text = utf8_percent_encode(&path, const { &CONTROLS.add(b' ') }).to_string();
        let mut router = Router::new();
        if !text.starts_with('/') || text.contains(['?', '#']) || text.contains("{{") {
            fields.invalid("path", "expected a path that starts with `/` and has no query, such as \"/hooks/{id}\"");
        } else if let Err(error) = router.insert(&text, ()) {
            fields.invalid("path", format!("bad `path`: {}", error.to_string().to_lowercase()));
        }
        Self { text, router }
    }

    /// Whether a router could not tell the two apart.
    pub fn collides_with(&self, other: &Self) -> bool {
        matches!(self.router.clone().insert(&other.text, ()), Err(matchit::InsertError::Conflict { .. }))
    }

    fn parameters(&self, path: &str) -> Meta {
        let Ok(matched) = self.router.at(path) else { return Meta::new() };
        let decode = |value| percent_decode_str(value).decode_utf8_lossy().into();
        matched.params.iter().map(|(name, value)| (name.into(), decode(value))).collect()
    }
}

pub struct RequestOrigin {
    number: u64,
    pattern: Arc<Pattern>,
    method: Method,
    uri: Uri,
    remote: SocketAddr,
}

impl RequestOrigin {
    pub fn new(pattern: Arc<Pattern>, method: Method, uri: Uri, remote: SocketAddr) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self { number: NEXT.fetch_add(1, Relaxed), pattern, method, uri, remote }
    }
}

impl Origin for RequestOrigin {
    fn id(&self) -> String {
        // The standard hasher's keys come from the system's random source.
        static PROCESS: LazyLock<String> = LazyLock::new(|| {
            let random = RandomState::new();
            format!("{:016x}{:016x}", random.hash_one(0), random.hash_one(1))
        });
        format!("{}-{}", *PROCESS, self.number)
    }

    fn meta(&self) -> Meta {
        let mut query = Meta::new();
        for (name, value) in form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes()) {
            query.entry(name).or_insert_with(|| value.into());
        }
        Meta::from_iter([
            ("method".into(), self.method.as_str().into()),
            ("path".into(), self.uri.path().into()),
            ("params".into(), self.pattern.parameters(self.uri.path()).into()),
            ("query".into(), query.into()),
            ("remote_addr".into(), self.remote.ip().to_canonical().to_string().into()),
        ])
    }

    fn position(&self) -> String {
        format!("request {}", self.id())
    }
}
