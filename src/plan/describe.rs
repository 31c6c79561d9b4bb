//! The field tables of the reference pages, made from the declarations that decode the fields.

use std::collections::HashMap;

use pipe_api::Registry;
use pipe_api::config::{Declaration, Fields};
use pipe_template::Compiler;

use super::loader::Known;
use super::templates::Templates;
use super::{InputPlan, OutputPlan, PipePlan, StorePlan, TestPlan};
use crate::config::Sources;

/// The Markdown table for `input kafka`, `store redis`, `test` or `pipe`. `pipe` leaves out what is
/// in its blocks, which have tables such as `pipe action`.
pub fn field_table(registry: &Registry, subject: &str) -> Option<String> {
    let (compiler, sources) = (Compiler::default(), Sources::default());
    let templates = Templates::new(&compiler, &sources);
    let known = Known { inputs: HashMap::new(), outputs: HashMap::new(), stores: HashMap::new(), is_whole: false };
    let (kind, name) = subject.split_once(' ').unwrap_or((subject, ""));
    let declarations = match kind {
        "input" => {
            registry.inputs.get(name).map(|input| Fields::describe(|fields| InputPlan::decode("", input, fields)))?
        }
        "output" => registry
            .outputs
            .get(name)
            .map(|output| Fields::describe(|fields| OutputPlan::decode("", output, &templates, fields)))?,
        "store" => {
            registry.stores.get(name).map(|store| Fields::describe(|fields| StorePlan::decode("", store, fields)))?
        }
        "test" => Fields::describe(|fields| TestPlan::decode(&known, &sources, fields)),
        "pipe" => {
            let pipe = Fields::describe(|fields| PipePlan::decode(&known, &templates, fields));
            let own = if name.is_empty() { pipe } else { pipe.into_iter().find(|block| block.name == name)?.nested? };
            own.into_iter().map(|declaration| Declaration { nested: None, ..declaration }).collect()
        }
        _ => return None,
    };
    Some(format!("| Field | Type | Default | Meaning |\n|---|---|---|---|\n{}", rows("", &declarations)))
}

fn rows(prefix: &str, declarations: &[Declaration]) -> String {
    let row = |Declaration { name, type_name, default, required, help, nested }: &Declaration| {
        let default = match default {
            Some(default) if !default.is_empty() => format!("`{default}`"),
            _ if *required => "required".to_owned(),
            _ => String::new(),
        };
        let nested = rows(&format!("{prefix}{name}."), nested.as_deref().unwrap_or_default());
        format!("| `{prefix}{name}` | {type_name} | {default} | {help} |\n{nested}")
    };
    declarations.iter().map(row).collect()
}
