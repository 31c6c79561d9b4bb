//! The outcome of a run, as Markdown.

use std::collections::BTreeMap;
use std::fmt;

use crate::checker::{Findings, check};
use crate::flow::Flow;
use crate::routes::Order;
use crate::schedule::Fault;
use crate::soak::Series;

const CASES_SHOWN: usize = 12;

pub struct Report {
    pub routes: Vec<Outcome>,
    pub faults: BTreeMap<Fault, usize>,
    pub crashes: usize,
    pub soak: Vec<Series>,
}

pub struct Outcome {
    name: String,
    is_ordered: bool,
    sent: usize,
    findings: Findings,
    /// With the last error of the run's own clients.
    stall: Option<String>,
}

impl Outcome {
    pub fn of(flow: &Flow, has_stalled: bool) -> Self {
        let (history, is_ordered) = (flow.history.borrow(), flow.route.order != Order::Unordered);
        Self {
            name: flow.route.to_string(),
            is_ordered,
            sent: history.sent.len(),
            findings: check(&history.sent, &history.received, is_ordered),
            stall: has_stalled.then(|| history.last_error.clone().unwrap_or("none".into())),
        }
    }

    fn figures(&self) -> [usize; 6] {
        let [lost, invented, corrupted, reordered] = self.findings.defects().map(|(_, cases)| cases.len());
        [self.sent, lost, invented, corrupted, reordered, self.findings.repeated]
    }

    /// What is wrong already, while messages are still on their way.
    pub fn problems_so_far(flow: &Flow) -> Vec<String> {
        let mut outcome = Self::of(flow, false);
        outcome.findings.lost.clear();
        outcome.problems()
    }

    fn problems(&self) -> Vec<String> {
        let defects = self.findings.defects().into_iter().filter(|(_, cases)| !cases.is_empty());
        let defects = defects.map(|(defect, cases)| {
            format!("{} {defect} {}, first {:?}", self.name, cases.len(), &cases[..cases.len().min(CASES_SHOWN)])
        });
        let stall = self.stall.iter().map(|error| format!("{} stalled; its clients' last error: {error}", self.name));
        stall.chain(defects).collect()
    }
}

impl Report {
    pub fn passes(&self) -> bool {
        self.routes.iter().all(|route| route.findings.passes() && route.stall.is_none())
            && self.soak.iter().all(|series| series.is_flat() != Some(false))
            && self.crashes == 0
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cells = |figures: [usize; 6]| figures.map(|figure| figure.to_string()).join(" | ");
        writeln!(f, "| Route | Ordered | Sent | Lost | Invented | Corrupted | Reordered | Repeated |")?;
        writeln!(f, "|---|---|--:|--:|--:|--:|--:|--:|")?;
        for route in &self.routes {
            let ordered = if route.is_ordered { "yes" } else { "no" };
            writeln!(f, "| `{}` | {ordered} | {} |", route.name, cells(route.figures()))?;
        }
        let totals = std::array::from_fn(|column| self.routes.iter().map(|route| route.figures()[column]).sum());
        writeln!(f, "| All | | {} |\n", cells(totals))?;

        let faults = Vec::from_iter(self.faults.iter().map(|(fault, count)| format!("{fault:?} {count}")));
        writeln!(f, "{} faults: {}.\n", self.faults.values().sum::<usize>(), faults.join(", "))?;
        if !self.soak.is_empty() {
            writeln!(f, "{}", Series::HEADING)?;
            self.soak.iter().try_for_each(|series| writeln!(f, "{series}"))?;
            writeln!(f)?;
        }
        self.routes.iter().flat_map(Outcome::problems).try_for_each(|problem| writeln!(f, "- {problem}"))?;
        if self.crashes > 0 {
            writeln!(f, "- a gateway ended by itself {} times", self.crashes)?;
        }
        f.write_str(if self.passes() { "Passed." } else { "FAILED." })
    }
}
