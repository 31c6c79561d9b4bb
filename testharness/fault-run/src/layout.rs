//! How a route's actions are shared out among pipes. Every layout makes the same deliveries, so what a
//! message is due does not depend on which layouts it meets.

use std::fmt;

use fastrand::Rng;

use crate::leg::Leg::{self, Archive, Audit, Main};

const GROUPINGS: [&[&[Leg]]; 5] = [
    &[&[Main, Audit, Archive]],
    &[&[Main, Audit], &[Archive]],
    &[&[Main, Archive], &[Audit]],
    &[&[Main], &[Audit, Archive]],
    &[&[Main], &[Audit], &[Archive]],
];

const HALVES: [&str; 2] = ["JSON.tenant <= 2", "JSON.tenant > 2"];

pub struct Layout(pub Vec<Pipe>);

pub struct Pipe {
    pub name: String,
    pub when: Option<&'static str>,
    /// In the order written.
    pub actions: Vec<Leg>,
}

impl Layout {
    /// There are few names, so that two layouts often give one name to different pipes.
    pub fn draw(has_labels: bool, rng: &mut Rng) -> Self {
        let (mut pipes, mut letters) = (Vec::new(), ["a", "b", "c"]);
        rng.shuffle(&mut letters);
        for (&actions, letter) in GROUPINGS[rng.usize(..GROUPINGS.len())].iter().zip(letters) {
            // A pipe's only unlabelled action to an output keeps its id when it is edited. So without labels,
            // a name must not have `Main` alone in one layout and `Audit` alone in another.
            let stem = if actions.contains(&Audit) { Audit } else { actions[0] };
            let name = format!("{}{}", if has_labels { letter } else { stem.name() }, rng.u8(1..=2));
            let mut conditions = if rng.u8(..3) == 0 { HALVES.map(Some).to_vec() } else { vec![None] };
            rng.shuffle(&mut conditions);
            for (when, suffix) in conditions.into_iter().zip(["", "-rest"]) {
                let mut actions = actions.to_vec();
                rng.shuffle(&mut actions);
                pipes.push(Pipe { name: format!("{name}{suffix}"), when, actions });
            }
        }
        rng.shuffle(&mut pipes);
        Self(pipes)
    }
}

impl Pipe {
    /// A dedupe mark says that all of a pipe's actions are done, so only pipes with the same actions may share one.
    pub fn dedupe_prefix(&self) -> String {
        Vec::from_iter(Leg::ALL.iter().filter(|leg| self.actions.contains(leg)).map(|leg| leg.name())).join("+")
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |Pipe { name, when, actions }: &Pipe| {
            let actions = Vec::from_iter(actions.iter().map(|leg| leg.name())).join(", ");
            format!("{name}{} [{actions}]", when.map_or(String::new(), |when| format!(" when {when}")))
        };
        f.write_str(&Vec::from_iter(self.0.iter().map(describe)).join("; "))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeSet, HashMap};

    use super::*;

    fn layouts(has_labels: bool) -> impl Iterator<Item = Layout> {
        (0..500).map(move |seed| Layout::draw(has_labels, &mut Rng::with_seed(seed)))
    }

    #[test]
    fn every_layout_gives_every_tenant_each_action_once() {
        for layout in layouts(false).chain(layouts(true)) {
            assert_eq!(BTreeSet::from_iter(layout.0.iter().map(|pipe| &pipe.name)).len(), layout.0.len(), "{layout}");
            for half in HALVES {
                let pipes = layout.0.iter().filter(|pipe| pipe.when.is_none_or(|when| when == half));
                let mut actions = Vec::from_iter(pipes.flat_map(|pipe| pipe.actions.clone()));
                actions.sort();
                assert_eq!(actions, [Main, Audit, Archive], "{layout}");
            }
        }
    }

    #[test]
    fn without_labels_a_names_lone_action_to_an_output_is_always_the_same() {
        let mut lone = HashMap::new();
        for pipe in layouts(false).flat_map(|layout| layout.0) {
            if let [leg] = Vec::from_iter(pipe.actions.into_iter().filter(|&leg| leg != Archive))[..] {
                assert_eq!(*lone.entry(pipe.name).or_insert(leg), leg);
            }
        }
        assert!(!lone.is_empty());
    }
}
