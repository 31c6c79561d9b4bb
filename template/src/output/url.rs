//! What can be checked of a URL only once it is whole.

use url::Url;

use super::Sink;
use crate::RenderError;

impl Sink {
    /// Refuses a path segment that values left empty or made `.` or `..`, since the request would
    /// go to another resource. Percent-encoding is no help: parsers decode dots.
    pub(super) fn check_segments(&self) -> Result<(), RenderError> {
        let url = &self.out;
        let path_end = url.iter().position(|byte| matches!(byte, b'?' | b'#')).unwrap_or(url.len());
        for &at in self.url_values.iter().filter(|at| **at <= path_end) {
            let start = memchr::memrchr(b'/', &url[..at]).map_or(0, |slash| slash + 1);
            let end = memchr::memchr(b'/', &url[at..path_end]).map_or(path_end, |slash| at + slash);
            if matches!(&url[start..end], b"" | b"." | b"..") {
                return Err(RenderError::new("a value cannot make a segment of the URL's path empty, `.` or `..`"));
            }
        }
        Ok(())
    }

    pub(super) fn check_host(&self, allowed: &[String]) -> Result<(), RenderError> {
        let url = str::from_utf8(&self.out).ok().and_then(|url| Url::parse(url).ok());
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| RenderError::new("the values do not make an HTTP URL"))?;
        let host = url.host_str().unwrap_or_default();
        let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        let allows = |entry: &String| {
            [host, &with_port].iter().any(|name| match entry.strip_prefix('*') {
                Some(domain) => domain.starts_with('.') && name.ends_with(domain),
                None => name == entry,
            })
        };
        if allowed.iter().any(allows) {
            Ok(())
        } else {
            Err(RenderError::new("the URL's host is not in `allow_hosts`"))
        }
    }
}
