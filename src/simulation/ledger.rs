//! What has landed where, held against what the configuration promises.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use pipe_api::{DeliveryId, OutputTraits, Request};
use tokio::time::Instant;

use super::destination::{OUTPUTS, Sent};
use super::layout::{Action, Layout, Pipe};
use super::source::{Item, Record, Source};

/// A pipe's name, a step, a message's number and an element.
type Landing = (String, String, usize, i32);

pub struct Ledger {
    seed: u64,
    began: Instant,
    /// Each with the time at which it was applied.
    layouts: Vec<(Instant, Layout)>,
    pub landed: HashSet<Landing>,
    /// The originals of which a pipe has delivered some copy.
    seen: HashSet<(String, usize, i32)>,
    /// Whose each id is, and whether that was the pipe's only unlabelled action to its output.
    ids: HashMap<DeliveryId, (Landing, bool)>,
    /// The actions that have landed since the last restart, each with the pipe's shape as far as a repeat may depend on it.
    unrepeatable: HashSet<(Landing, Action, bool)>,
    /// Those among them that are under way.
    started: HashMap<Landing, (Action, bool)>,
    pub repeats_are_faults: bool,
    diary: Vec<String>,
    fault: Option<String>,
}

fn landing(pipe: &str, step: &str, item: &Item) -> Landing {
    (pipe.to_owned(), step.to_owned(), item.number, item.element)
}

impl Ledger {
    pub fn new(seed: u64) -> Self {
        let (layouts, landed, seen, ids, unrepeatable, started, diary) = Default::default();
        let began = Instant::now();
        Self {
            seed,
            began,
            layouts,
            landed,
            seen,
            ids,
            unrepeatable,
            started,
            repeats_are_faults: true,
            diary,
            fault: None,
        }
    }

    pub fn note(&mut self, event: impl Display) {
        self.diary.push(format!("{:?} {event}", self.began.elapsed()));
    }

    /// The engine catches panics, so a fault is kept until [`Self::assert_sound`].
    pub fn check(&mut self, holds: bool, complaint: impl FnOnce() -> String) {
        if !holds && self.fault.is_none() {
            let events = self.diary.join("\n");
            let pipes = self.layouts.last().and_then(|(_, layout)| layout.text.get(..));
            self.fault =
                Some(format!("{}\n{events}\n\nPIPE_HISTORY={}: {}", pipes.unwrap_or_default(), self.seed, complaint()));
        }
    }

    pub fn assert_sound(&self) {
        assert!(self.fault.is_none(), "{}", self.fault.as_deref().unwrap_or_default());
    }

    pub fn apply(&mut self, layout: &Layout) {
        self.note(format_args!("apply {:?}", Vec::from_iter(layout.pipes.iter().map(|pipe| pipe.name))));
        self.layouts.push((Instant::now(), layout.clone()));
    }

    pub fn forgive_repeats(&mut self) {
        self.unrepeatable.clear();
    }

    /// The present layout, and those that were replaced just now, whose last decisions may still be on their way.
    fn current(&self) -> Vec<Arc<[Pipe]>> {
        let first = self.layouts.iter().rposition(|(at, _)| at.elapsed() > Duration::ZERO).unwrap_or(0);
        self.layouts[first..].iter().rev().map(|(_, layout)| layout.pipes.clone()).collect()
    }

    pub fn count(&self, step: &str) -> usize {
        self.landed.iter().filter(|landing| landing.1 == step).count()
    }

    fn is_done(&self, pipe: &Pipe, step: &str, item: &Item) -> bool {
        self.landed.contains(&landing(pipe.name, step, item))
            || self.landed.contains(&landing(pipe.name, "dead", item))
            || (pipe.dedupe.is_some() && self.seen.contains(&(pipe.name.to_owned(), item.original, item.element)))
    }

    fn is_finished(&self, pipe: &Pipe, item: &Item) -> bool {
        let mut steps = pipe.actions.iter().map(Action::step).chain(pipe.has_on_success.then(|| "after".to_owned()));
        steps.all(|step| self.is_done(pipe, &step, item))
    }

    /// Checks that nothing is lost.
    pub fn acknowledge(&mut self, record: &Record) {
        self.note(format_args!("acknowledge {}", record.whole.number));
        let is_finished = |pipe: &Pipe| pipe.items(record).all(|item| self.is_finished(pipe, item));
        let holds = self.current().iter().any(|pipes| pipes.iter().all(is_finished));
        self.check(holds, || format!("message {} is acknowledged, and was not delivered", record.whole.number));
    }

    /// Checks the ids and the order of a call's requests.
    pub fn begin_call(&mut self, source: &Source, batch: &[Arc<Request>], sent: &[Sent], traits: &OutputTraits) {
        self.repeats_are_faults &= !source.has_revoked();
        let layouts = self.current();
        for (index, (request, one)) in batch.iter().zip(sent).enumerate().filter(|(_, (_, one))| one.step != "lookup") {
            let own = landing(&one.pipe, &one.step, &one.item);
            self.note(format_args!("call {own:?} of key {}", one.item.key));
            let pipes = layouts.iter().flat_map(|pipes| pipes.iter()).filter(|pipe| pipe.name == one.pipe);
            let mut senders =
                pipes.filter_map(|pipe| Some((pipe, *pipe.actions.iter().find(|action| action.step() == one.step)?)));
            let Some((pipe, action)) = senders.clone().next() else { continue };

            let is_sole = |(pipe, action): (&Pipe, Action)| {
                let siblings = pipe.actions.iter().filter(|other| other.output == action.output && !other.is_labelled);
                !action.is_labelled && siblings.count() == 1
            };
            let is_sole = senders.clone().any(is_sole);
            let (owner, was_sole) = self.ids.entry(request.id).or_insert((own.clone(), is_sole)).clone();
            // The only action to an output is the same step, however it is edited.
            let is_same =
                owner == own || (is_sole && was_sole && (&owner.0, owner.2, owner.3) == (&own.0, own.2, own.3));
            self.check(is_same, || format!("{own:?} has the id of {owner:?}"));
            self.started.remove(&own);
            if layouts.len() == 1 {
                self.started.insert(own.clone(), (action, pipe.has_on_success));
            }

            let ahead = if traits.keeps_order { &sent[..index] } else { &[] };
            let overtaken = |(pipe, _): (&Pipe, Action)| self.overtaken(source, pipe, one, ahead);
            let overtaken = senders.by_ref().map(overtaken).min().flatten();
            self.check(overtaken.is_none(), || format!("{own:?} overtakes {overtaken:?}"));
        }
    }

    /// An earlier item of the same key that the pipe has yet to finish, and that is not `ahead` in the same call.
    fn overtaken(&self, source: &Source, pipe: &Pipe, one: &Sent, ahead: &[Sent]) -> Option<(usize, i32)> {
        let key = pipe.key_of(source.kind, &source.records[one.item.number], &one.item)?;
        let place = |item: &Item| (item.number, item.element);
        // A log keeps no order between its lanes, and a queue none for what has gone back.
        let was_read_first = |record: &&Record| {
            let (own, position) = (&source.records[one.item.number], &source.positions[record.whole.number]);
            !position.is_acknowledged && !position.was_delayed && source.is_in_line_with(record, own)
        };
        let records = source.records[..=one.item.number].iter().filter(was_read_first);
        let mut earlier = records.flat_map(|record| {
            pipe.items(record).filter(move |item| pipe.key_of(source.kind, record, item) == Some(key))
        });
        let is_ahead = |item: &Item| {
            let is_same = |other: &Item| {
                place(other) == place(item)
                    || (pipe.dedupe.is_some() && (other.original, other.element) == (item.original, item.element))
            };
            ahead.iter().any(|other| other.pipe == one.pipe && is_same(&other.item))
        };
        earlier
            .find(|item| place(item) < place(&one.item) && !is_ahead(item) && !self.is_finished(pipe, item))
            .map(place)
    }

    /// Checks that only the guilty reach `on_fail`, and that nothing is repeated without a cause.
    pub fn land(&mut self, sent: &Sent, output: usize) {
        if sent.step == "lookup" {
            return;
        }
        let own = landing(&sent.pipe, &sent.step, &sent.item);
        self.note(format_args!("land {own:?} in {}", OUTPUTS[output]));
        if sent.step == "dead" {
            let mut pipes = self.layouts.iter().flat_map(|(_, layout)| layout.pipes.iter());
            let may_fail =
                pipes.any(|pipe| pipe.name == sent.pipe && (pipe.may_fail(&sent.item) || !pipe.retry.is_empty()));
            self.check(may_fail, || format!("{own:?} went to `on_fail` through no fault of its own"));
        } else {
            self.seen.insert((sent.pipe.clone(), sent.item.original, sent.item.element));
        }
        if let Some((action, reads_reply)) = self.started.remove(&own) {
            let is_new = self.unrepeatable.insert((own.clone(), action, reads_reply));
            self.check(is_new || !self.repeats_are_faults, || format!("{own:?} is repeated"));
        }
        self.landed.insert(own);
    }

    /// Whether all is delivered that neither waits for the dead tenant, nor can fail, nor is behind one that does.
    pub fn has_healthy_finished(&self, source: &Source, dead_tenant: Option<u32>) -> bool {
        self.current()[0].iter().all(|pipe| {
            let is_stuck =
                |item: &Item| Some(item.tenant()) == dead_tenant || (pipe.may_fail(item) && !pipe.has_on_fail);
            let open = || source.unacknowledged().into_iter().map(|number| &source.records[number]);
            let items = || open().flat_map(|record| pipe.items(record).map(move |item| (record, item)));
            let mut stuck: HashSet<u32> = HashSet::new();
            let mut stuck_originals = HashSet::new();
            // Waiting spreads from a key to its messages' copies, and from those to their keys.
            for _ in 0..super::KEYS {
                for (record, item) in items() {
                    let key = pipe.key_of(source.kind, record, item);
                    let original = pipe.dedupe.map(|_| (item.original, item.element));
                    if is_stuck(item)
                        || key.is_some_and(|key| stuck.contains(&key))
                        || (original.is_some() && stuck_originals.contains(&original))
                    {
                        stuck.extend(key);
                        stuck_originals.insert(original);
                    }
                }
            }
            items().all(|(record, item)| {
                let is_behind = pipe.key_of(source.kind, record, item).is_some_and(|key| stuck.contains(&key));
                is_stuck(item) || is_behind || self.is_finished(pipe, item)
            })
        })
    }
}
