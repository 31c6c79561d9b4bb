//! The routes of one socket.

use std::sync::Arc;
use std::time::Duration;

use http::header::ALLOW;
use http::{HeaderValue, Method, StatusCode};
use matchit::Router;

use super::reply::Rejection;
use super::route::Route;
use super::tls::ServerTls;

/// Never changed: adding or removing a route makes a new table.
#[derive(Default)]
pub struct Table {
    /// Newest first. During a reload the new route hides the one that it replaces.
    pub routes: Vec<Arc<Route>>,
    routers: Vec<(Method, Router<Arc<Route>>)>,
}

impl Table {
    pub fn new(routes: Vec<Arc<Route>>) -> Self {
        let mut routers: Vec<(Method, Router<Arc<Route>>)> = Vec::new();
        for route in &routes {
            for method in &route.settings.methods {
                let at = routers.iter().position(|(other, _)| other == method).unwrap_or_else(|| {
                    routers.push((method.clone(), Router::new()));
                    routers.len() - 1
                });
                // It fails only when a newer route has the path.
                let _ = routers[at].1.insert(&route.settings.pattern.text, route.clone());
            }
        }
        Self { routes, routers }
    }

    pub fn find(&self, method: &Method, path: &str) -> Result<Arc<Route>, Rejection> {
        let router = self.routers.iter().find(|(other, _)| other == method);
        let matched = router.and_then(|(_, router)| router.at(path).ok());
        matched.map(|matched| matched.value.clone()).ok_or_else(|| self.miss(path))
    }

    fn miss(&self, path: &str) -> Rejection {
        // With no route left the gateway is stopping, and a 404 would tell senders to give up.
        let Some(newest) = self.routes.first() else { return Rejection::busy() };
        let (methods, routes): (Vec<&str>, Vec<&Arc<Route>>) = self
            .routers
            .iter()
            .filter_map(|(method, router)| Some((method.as_str(), router.at(path).ok()?.value)))
            .unzip();
        let allowed = methods.join(", ");
        let rejection = match HeaderValue::try_from(&allowed) {
            Ok(header) if !routes.is_empty() => {
                Rejection::new(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes only {allowed}"))
                    .with_header(ALLOW, header)
            }
            _ => Rejection::new(StatusCode::NOT_FOUND, "nothing listens at this path"),
        };
        routes.first().unwrap_or(&newest).monitor.refused(rejection.status.as_u16());
        rejection
    }

    pub fn tls(&self) -> Option<ServerTls> {
        self.routes.first()?.settings.tls.clone()
    }

    pub fn read_timeout(&self) -> Duration {
        self.routes.iter().map(|route| route.settings.read_timeout).max().unwrap_or_default()
    }

    pub fn max_connections(&self) -> usize {
        self.routes.iter().map(|route| route.settings.max_connections).max().unwrap_or(usize::MAX)
    }
}
