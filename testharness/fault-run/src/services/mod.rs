//! The far end of a route with several pipes and actions: HTTP services that see which step sent what, under which id.

mod blocks;
mod server;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::sleep_until;

pub use self::blocks::{outputs, steps};
pub use self::server::Server;
use crate::message::{Call, Received, TENANTS};
use crate::routes::Route;
use crate::schedule::{Fault, Schedule, Strike};
use crate::trace::Trace;

/// The tenant that goes down before the faults end, and stays so until the others have all their messages.
pub const LAST_TENANT_BACK: usize = *TENANTS.start();
const LONGEST_OUTAGE: Duration = Duration::from_secs(60);

/// Each strikes a whole destination and is not the fault of any message, so none may send one to `on_fail`.
const FAULTS: [Fault; 5] = [Fault::Fail, Fault::FailAfterTaking, Fault::Hang, Fault::Throttle, Fault::Slow];

/// An output's name, and the tenant if it has one destination for each.
type Target = (String, Option<usize>);

pub struct Services {
    route: Route,
    pub trace: Arc<Trace>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    faults: HashMap<Target, Fault>,
    /// That of [`LAST_TENANT_BACK`].
    outage: Option<Fault>,
    received: Vec<Received>,
    calls: Vec<Call>,
}

impl Services {
    pub fn open(server: &Server, route: Route, trace: Trace) -> Arc<Self> {
        let services = Arc::new(Self { route, trace: trace.into(), state: Mutex::default() });
        server.add(services.clone());
        services
    }

    /// What has been taken, and what has been asked, since the last call.
    pub fn receive(&self) -> (Vec<Received>, Vec<Call>) {
        let mut state = self.state.lock();
        (std::mem::take(&mut state.received), std::mem::take(&mut state.calls))
    }

    pub async fn torment(&self, schedule: &Schedule) -> Result<()> {
        let tenants = if self.route.has_tenants() { Vec::from_iter(TENANTS.map(Some)) } else { vec![None] };
        let api = tenants.into_iter().map(|tenant| (blocks::API, tenant, 45));
        let others = blocks::others(self.route).map(|service| (service, None, 90));
        let torment = async |(service, tenant, pause): (&str, Option<usize>, u64)| {
            let target = (service.to_owned(), tenant);
            let suffer = async |strike: Strike| {
                self.state.lock().faults.insert(target.clone(), strike.fault);
                strike.last().await;
                self.state.lock().faults.remove(&target);
                Ok(())
            };
            schedule.torment(&format!("{} {}", self.route, describe(&target)), pause, &FAULTS, suffer).await
        };
        let (struck, ()) = tokio::join!(try_join_all(api.chain(others).map(torment)), self.begin_outage(schedule));
        struck.map(drop)
    }

    async fn begin_outage(&self, schedule: &Schedule) {
        if self.route.has_tenants() {
            sleep_until(schedule.end - LONGEST_OUTAGE.min(schedule.duration * 2 / 3)).await;
            let fault = if schedule.rng(&format!("{} outage", self.route)).bool() { Fault::Fail } else { Fault::Hang };
            self.state.lock().outage = Some(fault);
            self.trace.note(format_args!("tenant {LAST_TENANT_BACK} goes down until the others are served: {fault:?}"));
        }
    }

    pub fn end_outage(&self) {
        if self.state.lock().outage.take().is_some() {
            self.trace.note(format_args!("tenant {LAST_TENANT_BACK} is back"));
        }
    }

    fn fault(&self, target: &Target) -> Option<Fault> {
        let state = self.state.lock();
        state.outage.filter(|_| target.1 == Some(LAST_TENANT_BACK)).or(state.faults.get(target).copied())
    }
}

fn describe((service, tenant): &Target) -> String {
    tenant.map_or(service.clone(), |tenant| format!("{service} of tenant {tenant}"))
}
