//! The configuration that a replica runs.

use fastrand::Rng;

use crate::flow::Flow;
use crate::places::{Block, Seat};
use crate::routes::{Dedupe, Kind, Order};

/// Each call varies a few inputs, outputs and pipes, so that a reload has some to replace and some to keep.
pub fn render(flows: &[&Flow], seat: Seat<'_>, rng: &mut Rng) -> String {
    let mut text: String = flows.iter().map(|flow| blocks(flow, seat, rng)).collect();
    if flows.iter().any(|flow| flow.route.dedupe.is_some()) {
        let url = format!("redis://{}", seat.reach("redis"));
        text += &format!("store \"redis\" \"seen\" {{\nurl = \"{url}\"\nclaim_lease = \"3s\"\n}}\n");
    }
    text
}

fn blocks(flow: &Flow, seat: Seat<'_>, rng: &mut Rng) -> String {
    let mut vary = |usual: u32, other: u32| if rng.u8(..6) == 0 { other } else { usual };
    let route = flow.route;
    let timeout = if route.to.is_emulated() { vary(20, 21) } else { vary(4, 5) };
    let (window, backoff) = (vary(512, 600), vary(100, 80));
    let Block { provider: input_type, fields: input } = flow.source.input(seat);
    let Block { provider: output_type, fields: output } = flow.destination.output(seat);
    let is_keyed = matches!(route.to, Kind::Kafka | Kind::Fifo | Kind::Kinesis | Kind::PubSub);
    let key = if is_keyed { r#"key = "{{ JSON.key }}""# } else { "" };
    let order = if route.order == Order::ByKey { r#"order_by = "{{ JSON.key }}""# } else { "" };
    let dedupe = route.dedupe.map_or(String::new(), |dedupe| {
        let when_down = if dedupe == Dedupe::WaitWhenDown { r#"on_store_error = "retry""# } else { "" };
        format!("dedupe {{\nstore = \"seen\"\nkey = \"{{{{ JSON.n }}}}\"\n{when_down}\n}}")
    });
    // Few attempts, so that an outage of seconds leaves messages held or handed back.
    format!(
        r#"
input "{input_type}" "{route}" {{
{input}
max_in_flight = {window}
}}
output "{output_type}" "{route}" {{
{output}
{key}
timeout = "{timeout}s"
}}
pipe "{route}" {{
input = "{route}"
{order}
{dedupe}
retry {{
attempts = 5
backoff = "{backoff}ms"
max_backoff = "2s"
}}
action {{ output = "{route}" }}
}}
"#
    )
}
