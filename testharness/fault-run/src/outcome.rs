//! The verdict on one route, with each defect in words.

use std::sync::Arc;

use crate::checker::{Findings, check, shared_ids};
use crate::flow::{Ending, Flow, History};
use crate::leg::Leg;
use crate::message::Call;
use crate::routes::Order;
use crate::services::LAST_TENANT_BACK;
use crate::trace::Trace;

const CASES_SHOWN: usize = 12;

pub struct Outcome {
    pub name: String,
    pub is_ordered: bool,
    /// Those of [`Self::FIGURES`].
    pub figures: [usize; 8],
    pub problems: Vec<Problem>,
    pub trace: Option<Arc<Trace>>,
}

pub struct Problem {
    pub summary: String,
    /// The messages of its first case.
    pub numbers: Vec<usize>,
}

impl Outcome {
    pub const FIGURES: [&str; 8] =
        ["Sent", "Lost", "Invented", "Corrupted", "Misrouted", "Reordered", "Shared ids", "Repeated"];

    /// Without an `ending`, messages are still on their way and none counts as lost.
    pub fn of(flow: &Flow, ending: Option<&Ending>) -> Self {
        let (history, is_ordered) = (flow.history.borrow(), flow.route.order != Order::Unordered);
        let mut problems = ending.map_or(Vec::new(), |ending| stalls(ending, &history));
        let (mut counts, mut repeated) = ([0; 5], 0);
        for &leg in flow.route.legs() {
            // Dead letters are not judged for order: a batch's failures need not be handled one by one.
            let mut findings = check(leg, &history.sent, &history.received, is_ordered && leg != Leg::Dead);
            findings.lost.retain(|_| ending.is_some());
            counts.iter_mut().zip(findings.defects()).for_each(|(count, (_, cases))| *count += cases.len());
            repeated += findings.repeated;
            problems.extend(defects(leg, &findings, &history));
        }
        let shared = shared_ids(&history.calls);
        problems.extend(shared.first().map(|(first, second)| shared_id(shared.len(), first, second)));
        let [lost, invented, corrupted, misrouted, reordered] = counts;
        Self {
            name: flow.route.to_string(),
            is_ordered,
            figures: [history.sent.len(), lost, invented, corrupted, misrouted, reordered, shared.len(), repeated],
            problems,
            trace: flow.trace().cloned(),
        }
    }
}

fn stalls(ending: &Ending, history: &History) -> Vec<Problem> {
    let error = history.last_error.as_deref().unwrap_or("none");
    let stall = ending.has_stalled.then(|| Problem {
        summary: format!("stalled, so what is lost may only be stuck; its clients' last error: {error}"),
        numbers: Vec::new(),
    });
    let blocked = ending.blocked.first().map(|&(number, leg)| Problem {
        summary: format!(
            "{} deliveries for healthy tenants waited until tenant {LAST_TENANT_BACK} was back, first {leg} #{number}",
            ending.blocked.len()
        ),
        numbers: vec![number],
    });
    stall.into_iter().chain(blocked).collect()
}

fn defects(leg: Leg, findings: &Findings, history: &History) -> Vec<Problem> {
    let describe = |(defect, cases): (&str, &[usize])| {
        let &first = cases.first()?;
        let shown = &cases[..cases.len().min(CASES_SHOWN)];
        let mut summary = format!("{defect} {} on {leg}, first {shown:?}", cases.len());
        let mut numbers = vec![first];
        if defect == "corrupted" {
            numbers = Vec::from_iter(history.received[first].number);
            summary += &format!(" in the order of arrival; the first has the number {numbers:?}");
        } else if defect == "reordered" {
            numbers.extend(overtaker(leg, first, history));
            summary += &format!("; in {numbers:?} the later came first");
        } else if defect == "misrouted" && leg == Leg::Dead {
            summary += "; a good message must not reach `on_fail`";
        }
        Some(Problem { summary, numbers })
    };
    findings.defects().into_iter().filter_map(describe).collect()
}

/// The first later message of its key to arrive.
fn overtaker(leg: Leg, number: usize, History { sent, received, .. }: &History) -> Option<usize> {
    let mut arrivals = received.iter().filter(|copy| copy.leg == leg).filter_map(|copy| copy.number);
    arrivals.find(|&other| other > number && sent.get(other).is_some_and(|other| other.key == sent[number].key))
}

fn shared_id(count: usize, first: &Call, second: &Call) -> Problem {
    let [one, other] = [first, second].map(|call| format!("{} {:?}", call.leg, call.numbers));
    Problem {
        summary: format!("{count} requests had the id of another; first {:?}, of {one} and then of {other}", first.id),
        numbers: first.numbers.iter().chain(&second.numbers).copied().collect(),
    }
}
