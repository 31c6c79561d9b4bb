//! The outcome of a run, as Markdown.

use std::collections::BTreeMap;
use std::fmt;

use crate::outcome::Outcome;
use crate::schedule::Fault;
use crate::soak::Series;

pub struct Report {
    pub routes: Vec<Outcome>,
    pub faults: BTreeMap<Fault, usize>,
    /// What the gateways themselves did wrong.
    pub mishaps: Vec<String>,
    pub soak: Vec<Series>,
}

impl Report {
    pub fn passes(&self) -> bool {
        self.routes.iter().all(|route| route.problems.is_empty())
            && self.soak.iter().all(|series| series.is_flat() != Some(false))
            && self.mishaps.is_empty()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cells = |figures: [usize; Outcome::FIGURES.len()]| figures.map(|figure| figure.to_string()).join(" | ");
        writeln!(f, "| Route | Ordered | {} |", Outcome::FIGURES.join(" | "))?;
        writeln!(f, "|---|---|{}", "--:|".repeat(Outcome::FIGURES.len()))?;
        for route in &self.routes {
            let ordered = if route.is_ordered { "yes" } else { "no" };
            writeln!(f, "| `{}` | {ordered} | {} |", route.name, cells(route.figures))?;
        }
        let totals = std::array::from_fn(|column| self.routes.iter().map(|route| route.figures[column]).sum());
        writeln!(f, "| All | | {} |\n", cells(totals))?;

        let faults = Vec::from_iter(self.faults.iter().map(|(fault, count)| format!("{fault:?} {count}")));
        writeln!(f, "{} faults: {}.\n", self.faults.values().sum::<usize>(), faults.join(", "))?;
        if !self.soak.is_empty() {
            writeln!(f, "{}", Series::HEADING)?;
            self.soak.iter().try_for_each(|series| writeln!(f, "{series}"))?;
            writeln!(f)?;
        }
        for route in &self.routes {
            for problem in &route.problems {
                writeln!(f, "- {}: {}", route.name, problem.summary)?;
                let Some(trace) = &route.trace else { continue };
                let excerpt = trace.excerpt(&problem.numbers);
                if !excerpt.is_empty() {
                    writeln!(f, "\n      From {}:\n      {}\n", trace.path.display(), excerpt.join("\n      "))?;
                }
            }
        }
        self.mishaps.iter().try_for_each(|mishap| writeln!(f, "- {mishap}"))?;
        f.write_str(if self.passes() { "Passed." } else { "FAILED." })
    }
}
