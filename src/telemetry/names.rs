//! The names that a configuration has, by which a series of an earlier one is recognised.

use std::collections::{HashMap, HashSet};

use super::metrics::SeriesName;
use crate::plan::Plan;

pub struct Names {
    /// Each pipe's outputs.
    pipes: HashMap<String, HashSet<String>>,
    /// For each role, the type of each name.
    providers: [(&'static str, HashMap<String, &'static str>); 3],
    prefixes: HashSet<String>,
}

impl Names {
    pub fn of(plan: &Plan) -> Self {
        let pipes = plan.pipes.iter();
        Self {
            prefixes: pipes.clone().filter_map(|pipe| Some(pipe.dedupe.as_ref()?.prefix.clone())).collect(),
            pipes: pipes
                .map(|pipe| (pipe.name.clone(), pipe.targets.iter().map(|target| target.output.clone()).collect()))
                .collect(),
            providers: [
                ("input", plan.inputs.iter().map(|input| (input.name.clone(), input.provider)).collect()),
                ("output", plan.outputs.iter().map(|output| (output.name.clone(), output.provider)).collect()),
                ("store", plan.stores.iter().map(|store| (store.name.clone(), store.provider)).collect()),
            ],
        }
    }

    pub fn has_pipe(&self, name: &str) -> bool {
        self.pipes.contains_key(name)
    }

    /// Whether all that the series' tags name is in the configuration.
    pub fn cover(&self, series: &SeriesName) -> bool {
        let tag = |wanted| series.tags().find(|(tag, _)| *tag == wanted).map(|(_, value)| value);
        series.tags().all(|(kind, name)| match (kind, tag("pipe")) {
            ("pipe", _) => self.has_pipe(name),
            ("output", Some(pipe)) => self.pipes.get(pipe).is_some_and(|outputs| outputs.contains(name)),
            ("input" | "output", _) => self.has_provider(name, Some(kind), None),
            ("provider", _) => self.has_provider(name, tag("role"), tag("type")),
            ("prefix", _) => self.prefixes.contains(name),
            _ => true,
        })
    }

    fn has_provider(&self, name: &str, role: Option<&str>, provider: Option<&str>) -> bool {
        let in_role = self.providers.iter().filter(|(other, _)| role.is_none_or(|role| role == *other));
        in_role.filter_map(|(_, types)| types.get(name)).any(|other| provider.is_none_or(|provider| provider == *other))
    }
}
