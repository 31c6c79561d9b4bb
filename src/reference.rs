//! Keeps the generated tables in `docs/` current. `UPDATE_DOCS=1 cargo test reference` rewrites them.

use std::fs;
use std::path::Path;

use regex::{Captures, Regex};

use crate::telemetry::{prometheus, table};
use crate::{plan, providers};

fn metric_table() -> String {
    let row = |metric: &&table::Description| {
        let kind = format!("{:?}", metric.kind).to_lowercase();
        format!(
            "| `{}` | `{}` | {kind} | {} | {} |\n",
            metric.name,
            prometheus::name(metric),
            metric.tags.join(", "),
            metric.help
        )
    };
    "| StatsD, after `pipe.` | Prometheus | Kind | Tags | Meaning |\n|---|---|---|---|---|\n".to_owned()
        + &table::ALL.iter().map(row).collect::<String>()
}

#[test]
fn the_reference_tables_are_current_and_cover_every_provider() {
    let registry = providers::built_in();
    let marked = Regex::new(r"(?s)<!-- fields: ([\w ]+?) -->\n.*?<!-- end -->").unwrap();
    let mut subjects = Vec::new();
    for entry in walkdir::WalkDir::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs")) {
        let path = entry.unwrap().into_path();
        if path.extension().is_none_or(|extension| extension != "md") {
            continue;
        }
        let page = fs::read_to_string(&path).unwrap();
        let current = marked.replace_all(&page, |found: &Captures<'_>| {
            let subject = &found[1];
            subjects.push(subject.to_owned());
            let table = if subject == "metrics" { Some(metric_table()) } else { plan::field_table(&registry, subject) };
            format!(
                "<!-- fields: {subject} -->\n{}<!-- end -->",
                table.unwrap_or_else(|| panic!("no table for `{subject}`"))
            )
        });
        if current != page {
            assert!(
                std::env::var_os("UPDATE_DOCS").is_some(),
                "{} is out of date; run with UPDATE_DOCS=1",
                path.display()
            );
            fs::write(&path, &*current).unwrap();
        }
    }
    let inputs = registry.inputs.keys().map(|name| format!("input {name}"));
    let outputs = registry.outputs.keys().map(|name| format!("output {name}"));
    for subject in inputs.chain(outputs).chain(registry.stores.keys().map(|name| format!("store {name}"))) {
        assert!(subjects.contains(&subject), "no page has the table for `{subject}`");
    }
}
