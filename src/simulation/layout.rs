//! Random pipes, the edits that people make to them, and their configuration.

use std::fmt::Write;
use std::sync::Arc;

use fastrand::Rng;

use super::destination::{OUTPUTS, SharedStore, Simulated};
use super::source::{Flaw, Item, Kind, Record};
use crate::Gateway;
use crate::plan::Plan;

pub const CLASSES: u32 = 3;
const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const ROLES: usize = 3;

/// The layouts that one history moves among.
pub struct Family {
    pub kind: Kind,
    pub layouts: Vec<Layout>,
    /// Under this one every message can finish.
    pub mended: Layout,
    /// Whatever waits can give way to the rest.
    pub has_room: bool,
}

#[derive(Clone)]
pub struct Layout {
    pub pipes: Arc<[Pipe]>,
    pub text: Arc<str>,
    pub plan: Plan,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Source,
    ByKey,
    /// By a field that no message has.
    Typo,
    None,
}

#[derive(Clone, Default)]
pub struct Pipe {
    pub name: &'static str,
    /// A bit for each class that it leaves out.
    pub skips: u32,
    pub splits: bool,
    pub order: Order,
    pub checks_time: bool,
    /// Whether it is in the shared store.
    pub dedupe: Option<bool>,
    /// Whether it is cached.
    pub enrich: Option<bool>,
    pub actions: Vec<Action>,
    pub has_on_success: bool,
    pub has_on_fail: bool,
    pub retry: &'static str,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Action {
    pub role: usize,
    pub output: usize,
    pub is_labelled: bool,
    pub is_broken: bool,
}

impl Action {
    pub fn step(&self) -> String {
        format!("role{}", self.role)
    }

    fn random(role: usize, random: &mut Rng) -> Self {
        let output = *random.choice(&[0, 0, 1, 2, 2, 3]).unwrap();
        Self { role, output, is_labelled: random.u8(..4) == 0, is_broken: random.u8(..12) == 0 }
    }
}

impl Pipe {
    fn random(name: &'static str, random: &mut Rng) -> Self {
        let mut roles: Vec<usize> = (0..ROLES).collect();
        random.shuffle(&mut roles);
        roles.truncate(*random.choice(&[1, 1, 1, 2, 2, 3]).unwrap());
        Self {
            name,
            skips: if random.bool() { 0 } else { random.u32(..(1 << CLASSES) - 1) },
            splits: random.u8(..4) == 0,
            order: random_order(random),
            checks_time: random.u8(..3) == 0,
            dedupe: (random.u8(..5) == 0).then(|| random.bool()),
            enrich: (random.u8(..5) == 0).then(|| random.bool()),
            actions: roles.into_iter().map(|role| Action::random(role, random)).collect(),
            has_on_success: random.u8(..6) == 0,
            has_on_fail: random.bool(),
            retry: "",
        }
    }

    /// What of the record goes through the pipe.
    pub fn items<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = &'a Item> {
        let items = if self.splits { &record.elements[..] } else { std::slice::from_ref(&record.whole) };
        items.iter().filter(|item| self.skips & (1 << item.class) == 0)
    }

    /// The key that the item keeps its order in.
    pub fn key_of(&self, kind: Kind, record: &Record, item: &Item) -> Option<u32> {
        match self.order {
            Order::Source => (kind == Kind::Log).then_some(record.whole.key),
            // Without the field, only the source's own key keeps it in order.
            Order::ByKey if item.flaw == Flaw::Key => (kind == Kind::Log).then_some(item.key),
            Order::ByKey => Some(item.key),
            Order::Typo | Order::None => None,
        }
    }

    pub fn is_sound(&self) -> bool {
        self.order != Order::Typo && !self.actions.iter().any(|action| action.is_broken)
    }

    pub fn may_fail(&self, item: &Item) -> bool {
        !self.is_sound()
            || match item.flaw {
                Flaw::None => false,
                Flaw::Refused | Flaw::Poison => true,
                Flaw::Time => self.checks_time,
                Flaw::Key => self.order == Order::ByKey,
            }
    }

    fn write(&self, text: &mut String) {
        let body = |step: &str, field: &str| {
            format!(
                r#"template = "{{\"pipe\": \"{}\", \"step\": \"{step}\", \"tenant\": {{{{ JSON.tenant }}}}, \"item\": {{{{ JSON.{field} }}}}}}""#,
                self.name
            )
        };
        let mut line = |line: String| writeln!(text, "{line}").unwrap();
        line(format!("pipe \"{}\" {{\ninput = \"in\"\nretry {{\nmax_backoff = \"2s\"\n{}\n}}", self.name, self.retry));
        let lines = [
            (
                self.skips != 0,
                format!(
                    "when = \"JSON.item.class in {:?}\"",
                    Vec::from_iter((0..CLASSES).filter(|class| self.skips & (1 << class) == 0))
                ),
            ),
            (self.splits, "split = \"JSON.items\"".into()),
            (self.order == Order::ByKey, "order_by = \"{{ JSON.key }}\"".into()),
            (self.order == Order::Typo, "order_by = \"{{ JSON.kye }}\"".into()),
            (self.order == Order::None, "order_by = false".into()),
            (self.checks_time, "expiration = \"1h\"\ntimestamp = \"{{ JSON.at }}\"".into()),
            (self.has_on_success, format!("on_success {{\noutput = \"single\"\n{}\n}}", body("after", "item"))),
            (self.has_on_fail, format!("on_fail {{\noutput = \"dead\"\n{}\n}}", body("dead", "item"))),
        ];
        lines.into_iter().filter(|(applies, _)| *applies).for_each(|(_, text)| line(text));
        if let Some(is_shared) = self.dedupe {
            let store = if is_shared { "store = \"shared\"" } else { "" };
            line(format!("dedupe {{\nkey = \"{{{{ JSON.item.original }}}} {{{{ JSON.item.element }}}}\"\n{store}\n}}"));
        }
        if let Some(is_cached) = self.enrich {
            // Where it is cached, all of a tenant's messages make the same request.
            let item = r#"{\"number\": 0, \"element\": 0, \"key\": {{ JSON.tenant }}, \"class\": 0, \"flaw\": \"None\", \"original\": 0}"#;
            let request = body("lookup", "item");
            let request =
                if is_cached { request.replace("{{ JSON.item }}", item) + "\ncache = \"1m\"" } else { request };
            line(format!("enrich \"found\" {{\noutput = \"lookup\"\n{request}\n}}"));
        }
        for action in &self.actions {
            let label = if action.is_labelled { format!("\"{}\"", action.step()) } else { String::new() };
            let request = body(&action.step(), if action.is_broken { "itme" } else { "item" });
            line(format!("action {label} {{\noutput = \"{}\"\n{request}\n}}", OUTPUTS[action.output]));
        }
        line("}".into());
    }
}

fn random_order(random: &mut Rng) -> Order {
    match random.u8(..16) {
        0 => Order::Typo,
        1..4 => Order::None,
        4..9 => Order::Source,
        _ => Order::ByKey,
    }
}

pub fn random_pipes(random: &mut Rng) -> Vec<Pipe> {
    NAMES[..random.usize(1..=3)].iter().map(|name| Pipe::random(name, random)).collect()
}

pub fn rearranged(mut pipes: Vec<Pipe>, random: &mut Rng) -> Vec<Pipe> {
    for _ in 0..random.usize(1..=2) {
        let unused = NAMES.into_iter().find(|name| pipes.iter().all(|pipe| pipe.name != *name));
        let (one, count) = (random.usize(..pipes.len()), pipes.len());
        match (random.u8(..9), unused) {
            (0, Some(name)) => pipes[one].name = name,
            // Two pipes are merged.
            (1, _) if count > 1 => pipes[0].skips &= pipes.remove(one).skips,
            // One is split in two.
            (2, Some(name)) if pipes[one].skips == 0 => {
                pipes[one].skips = 0b001;
                pipes.push(Pipe { name, skips: 0b110, ..pipes[one].clone() });
            }
            // Two swap their names.
            (3, _) => (pipes[0].name, pipes[one].name) = (pipes[one].name, pipes[0].name),
            (4, _) => pipes[one].order = random_order(random),
            (5, _) if pipes[one].actions.len() > 1 => {
                pipes[one].actions.remove(0);
                pipes[one].actions[0].is_broken = false;
            }
            (5 | 6, _) => {
                let actions = &mut pipes[one].actions;
                let role = (0..ROLES).find(|role| actions.iter().all(|action| action.role != *role));
                let output = actions[0].output;
                actions.splice(0..0, role.map(|role| Action { output, ..Action::random(role, random) }));
            }
            (7, _) => pipes[one] = Pipe::random(pipes[one].name, random),
            _ => {
                random.shuffle(&mut pipes[one].actions);
                random.shuffle(&mut pipes);
            }
        }
    }
    pipes
}

pub fn mended(mut pipes: Vec<Pipe>) -> Vec<Pipe> {
    for pipe in &mut pipes {
        pipe.has_on_fail = true;
        pipe.order = if pipe.order == Order::Typo { Order::ByKey } else { pipe.order };
        pipe.actions.iter_mut().for_each(|action| action.is_broken = false);
    }
    pipes
}

impl Layout {
    /// `input` holds the input's fields.
    pub fn new(kind: Kind, input: &str, pipes: Vec<Pipe>) -> Self {
        Self::with_outputs(kind, input, "isolate { by = \"{{ JSON.tenant }}\" }", pipes)
    }

    pub fn with_outputs(kind: Kind, input: &str, output: &str, pipes: Vec<Pipe>) -> Self {
        let mut gateway = Gateway::new();
        gateway.providers.input("simulated", move |_| kind);
        gateway.providers.store("simulated", |_| SharedStore);
        gateway
            .providers
            .output("simulated", |fields| Simulated(OUTPUTS.iter().position(|name| *name == fields.name()).unwrap()));
        let mut text = format!("input \"simulated\" \"in\" {{\n{input}\n}}\nstore \"simulated\" \"shared\" {{}}\n");
        for name in OUTPUTS {
            writeln!(text, "output \"simulated\" \"{name}\" {{\n{}\n}}", if name == "dead" { "" } else { output })
                .unwrap();
        }
        pipes.iter().for_each(|pipe| pipe.write(&mut text));
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("pipe.hcl"), &text).unwrap();
        let mut loaded = gateway.load(&[folder.path().into()], false);
        let mut plan = loaded.plan.take().unwrap_or_else(|| panic!("{}", loaded.report(false)));
        // A block's fingerprint covers its folder, which is another for each layout.
        plan.inputs.iter_mut().for_each(|input| (input.fingerprint, input.ordered) = (0, false));
        plan.stores.iter_mut().for_each(|store| store.fingerprint = 0);
        // So that some reloads replace the outputs, and some keep them.
        plan.outputs.iter_mut().for_each(|output| Arc::make_mut(output).fingerprint = pipes.len() as u64 % 2);
        Self { pipes: pipes.into(), text: text.into(), plan }
    }

    pub fn is_sound(&self) -> bool {
        self.pipes.iter().all(Pipe::is_sound)
    }
}
