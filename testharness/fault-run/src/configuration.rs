//! The configuration that a replica runs.

use fastrand::Rng;

use crate::flow::{End, Flow};
use crate::layout::Layout;
use crate::places::{Block, Seat};
use crate::routes::{Dedupe, Feature, Kind, Order, Route};
use crate::services;

pub struct Configuration {
    pub text: String,
    /// For each flow, its pipes in brief.
    pub layouts: Vec<String>,
}

/// Each call varies a few inputs, outputs and pipes, so that a reload has some to replace and some to keep.
pub fn render(flows: &[&Flow], seat: Seat<'_>, rng: &mut Rng) -> Configuration {
    let (mut text, layouts): (String, _) = flows.iter().map(|flow| blocks(flow, seat, rng)).unzip();
    if flows.iter().any(|flow| flow.route.dedupe.is_some()) {
        let url = format!("redis://{}", seat.reach("redis"));
        text += &format!("store \"redis\" \"seen\" {{\nurl = \"{url}\"\nclaim_lease = \"3s\"\n}}\n");
    }
    Configuration { text, layouts }
}

/// With the layout in brief.
fn blocks(flow: &Flow, seat: Seat<'_>, rng: &mut Rng) -> (String, String) {
    let mut vary = |usual: u32, other: u32| if rng.u8(..6) == 0 { other } else { usual };
    let route = flow.route;
    let timeout = format!("timeout = \"{}s\"", if route.to.is_emulated() { vary(20, 21) } else { vary(4, 5) });
    // The messages of a tenant that is down must be more than the window holds.
    let window = if route.has_tenants() { vary(16, 20) } else { vary(512, 600) };
    let backoff = format!("backoff = \"{}ms\"\nmax_backoff = \"2s\"", vary(100, 80));
    let Block { provider, fields } = flow.source.input(seat);
    let input = format!("input \"{provider}\" \"{route}\" {{\n{fields}max_in_flight = {window}\n}}\n");
    match &flow.destination {
        End::Plain(destination) => {
            let Block { provider, fields } = destination.output(seat);
            let is_keyed = matches!(route.to, Kind::Kafka | Kind::Fifo | Kind::Kinesis | Kind::PubSub);
            let key = if is_keyed { "key = \"{{ JSON.key }}\"\n" } else { "" };
            let output = format!("output \"{provider}\" \"{route}\" {{\n{fields}{key}{timeout}\n}}\n");
            // Few attempts, so that an outage of seconds leaves messages held or handed back.
            let stages = format!("retry {{\nattempts = 5\n{backoff}\n}}\naction {{ output = \"{route}\" }}\n");
            (input + &output + &pipe(route, "only", "only", &stages), String::new())
        }
        End::Services(_) => {
            let layout = Layout::draw(route.has(Feature::Labels), rng);
            // The default attempts, under which an outage sends nothing to `on_fail`.
            let pipes = layout.0.iter().map(|each| {
                let stages = format!("retry {{\n{backoff}\n}}\n{}", services::steps(route, each));
                pipe(route, &each.name, &each.dedupe_prefix(), &stages)
            });
            (input + &services::outputs(route, seat, &timeout) + &String::from_iter(pipes), layout.to_string())
        }
    }
}

fn pipe(route: Route, name: &str, dedupe_prefix: &str, stages: &str) -> String {
    let order = if route.order == Order::ByKey { "order_by = \"{{ JSON.key }}\"\n" } else { "" };
    let dedupe = route.dedupe.map_or(String::new(), |dedupe| {
        let when_down = if dedupe == Dedupe::WaitWhenDown { "on_store_error = \"retry\"\n" } else { "" };
        let key = format!("prefix = \"{route}-{dedupe_prefix}\"\nkey = \"{{{{ JSON.n }}}}\"");
        format!("dedupe {{\nstore = \"seen\"\n{key}\n{when_down}}}\n")
    });
    format!("pipe \"{route}-{name}\" {{\ninput = \"{route}\"\n{order}{dedupe}{stages}}}\n\n")
}
