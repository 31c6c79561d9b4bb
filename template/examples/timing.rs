//! Times templates, conditions and edits over one order:
//! `cargo run --release -p pipe-template --example timing -- ORDER.json [CASE]`.

use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

use pipe_api::config::{Place, Text};
use pipe_api::{Bytes, Message};
use pipe_template::{Compiler, Edit, Pointer, Scope, Site, edit};

const TEMPLATES: [(&str, &str); 3] = [
    (
        "paths",
        r#"{"text":"order {{ JSON.id }} for {{ JSON.customer.name }}","total":{{ JSON.total }},"items":{{ JSON.items }}}"#,
    ),
    (
        "filters",
        r#"{"name":"{{ JSON.customer.name | upper }}","note":{{ JSON.note | default("") }},"id":{{ JSON.id }}}"#,
    ),
    ("loop", "{% for item in JSON.items %}{{ item.sku }}: {{ item.qty * item.price }}\n{% endfor %}"),
];

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let body = Bytes::from(std::fs::read(arguments.next().ok_or("give the path of an order")?)?);
    let only = arguments.next();
    let (message, input) = (Message::new(body, String::new()), std::sync::Arc::<str>::from("orders"));
    // The best of many short rounds, since other work on the machine only ever adds time.
    let time = |name: &str, work: &dyn Fn(Scope) -> bool| {
        let round = |_| {
            let start = Instant::now();
            (0..100).for_each(|_| assert!(work(black_box(Scope::new(message.clone(), input.clone())))));
            start.elapsed() / 100
        };
        if only.as_ref().is_none_or(|only| only == name) {
            println!("{name:10} {:?}", (0..200).map(round).min().unwrap_or(Duration::ZERO));
        }
    };

    let (compiler, site) = (Compiler::default(), Site::default());
    time("validate", &|scope| scope.is_json());
    let condition = compiler.condition(&Text::source("JSON.total > 10"), &site)?;
    time("condition", &|scope| condition.holds(&scope).is_ok());
    for (name, source) in TEMPLATES {
        let template = compiler.template(&Text::source(source), &Place::Body { content_type: None }, &site)?;
        time(name, &|scope| black_box(template.render(&scope)).is_ok());
    }
    let (tier, agent) = (Pointer::parse("/customer/tier")?, Pointer::parse("/currency")?);
    let edits = [Edit::Set(&tier, r#""gold""#.into()), Edit::Remove(&agent)];
    time("edit", &|scope| black_box(edit(&scope, &edits)).is_ok());
    Ok(())
}
