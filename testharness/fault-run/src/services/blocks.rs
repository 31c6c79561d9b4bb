//! The outputs and steps that call the services.

use crate::lab::tenant_host;
use crate::layout::Pipe;
use crate::leg::Leg;
use crate::message::TENANTS;
use crate::places::Seat;
use crate::routes::{Feature, Route};

pub const API: &str = "api";
pub const LOOKUP: &str = "lookup";

pub fn service_of(leg: Leg) -> &'static str {
    if matches!(leg, Leg::Main | Leg::Audit) { API } else { leg.name() }
}

/// The services beside [`API`].
pub fn others(route: Route) -> impl Iterator<Item = &'static str> {
    [Leg::Archive.name(), Leg::Dead.name()].into_iter().chain(route.has(Feature::Enrich).then_some(LOOKUP))
}

/// `fields` go into each.
pub fn outputs(route: Route, seat: Seat<'_>, fields: &str) -> String {
    let output = |service| {
        let (mut address, mut subject, mut more) = (seat.reach("services").to_owned(), "all", String::new());
        match service {
            API if route.has(Feature::Hosts) => {
                let first = seat.reach(&format!("tenant{}", TENANTS.start()));
                address = first.replace(&tenant_host(TENANTS.start()), &tenant_host("{{ JSON.tenant }}"));
                more = format!("allow_hosts = {:?}\n", Vec::from_iter(TENANTS.map(tenant_host)));
            }
            API if route.has(Feature::Paths) => {
                subject = "{{ JSON.tenant }}";
                more = format!("isolate {{ by = \"{subject}\" }}\n");
            }
            LOOKUP => subject = "{{ JSON.key }}",
            _ => {}
        }
        if route.has(Feature::Batch) && service != LOOKUP {
            more += "batch {\nsize = 10\nwait = \"20ms\"\n}\n";
        }
        let url = format!("http://{address}/{route}/{service}/{subject}");
        format!("output \"http\" \"{route}-{service}\" {{\nurl = \"{url}\"\n{more}{fields}\n}}\n")
    };
    [API].into_iter().chain(others(route)).map(output).collect()
}

/// The steps tell the services about themselves in headers, so that the body arrives as it was sent.
pub fn steps(route: Route, pipe: &Pipe) -> String {
    let step = |leg: Leg| {
        let mut headers = vec![("x-leg", leg.name())];
        match leg {
            Leg::Main => headers.push(("x-currency", "{{ JSON.currency }}")),
            Leg::Dead => headers.push(("x-cause", "{{ Error.stage }} {{ Error.output }}: {{ Error.message }}")),
            Leg::Audit | Leg::Archive => {}
        }
        if route.has(Feature::Enrich) && leg != Leg::Dead {
            headers.push(("x-looked-up", "{{ Enrich.owner.key }}"));
        }
        let headers = Vec::from_iter(headers.iter().map(|(name, value)| format!("{name:?} = {value:?}"))).join(", ");
        let start = match leg {
            Leg::Dead => "on_fail".to_owned(),
            _ if route.has(Feature::Labels) => format!("action \"{leg}\""),
            _ => "action".to_owned(),
        };
        let service = service_of(leg);
        format!("{start} {{\noutput = \"{route}-{service}\"\nheaders = {{ {headers} }}\n}}\n")
    };
    let mut text = pipe.when.map_or(String::new(), |when| format!("when = \"{when}\"\n"));
    if route.has(Feature::Split) {
        text += "split = \"JSON.items\"\n";
    }
    if route.has(Feature::Enrich) {
        text += &format!("enrich \"owner\" {{\noutput = \"{route}-{LOOKUP}\"\ncache = \"1s\"\n}}\n");
    }
    text + &String::from_iter(pipe.actions.iter().copied().chain([Leg::Dead]).map(step))
}
