//! Names a pipe's steps, for the ids of their requests and for remembering what they have sent.
//!
//! A destination drops a request whose id it has seen, so an id must never pass from one step to
//! another, however a reload adds, removes or reorders them.

use std::collections::{HashMap, HashSet};

use pipe_api::config::{Diagnostic, Fields};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{PipePlan, Stage, Step};

pub(super) fn assign(pipe: &mut PipePlan, fields: &mut Fields<'_>) {
    let PipePlan { name, preparations, actions, on_success, respond, on_fail, targets, .. } = pipe;
    let mut steps: Vec<&mut Step> =
        [preparations, actions, on_success, respond, on_fail].into_iter().flatten().collect();
    let mut unlabelled = HashMap::<usize, usize>::new();
    for step in steps.iter().filter(|step| step.label.is_empty()) {
        let own: HashSet<usize> = step.variants().filter_map(|variant| variant.target).collect();
        own.into_iter().for_each(|target| *unlabelled.entry(target).or_default() += 1);
    }
    // An element's index means something else under another `split`.
    let of_pipe = xxh3_64_with_seed(name.as_bytes(), fields.fingerprint_of("split"));
    let (mut labels, mut twins) = (HashSet::<(Stage, String)>::new(), HashMap::<u64, u64>::new());
    let mut hinted = HashSet::new();
    for (step, index) in steps.iter_mut().zip(0..) {
        let (stage, label, span) = (step.stage.name(), step.label.clone(), step.span);
        if !label.is_empty() && !labels.insert((step.stage, label.clone())) {
            fields.report(Diagnostic::error(span, format!("this pipe already has an `{stage}` named `{label}`")));
        }
        let earlier_twins = twins.entry(step.mark).and_modify(|count| *count += 1).or_default();
        let content = xxh3_64_with_seed(&step.mark.to_le_bytes(), *earlier_twins);
        let mark = xxh3_64_with_seed(&content.to_le_bytes(), of_pipe);
        (step.index, step.mark) = (index, mark);
        let mut earlier_cases = HashMap::<Option<usize>, u64>::new();
        for variant in step.variants_mut() {
            let output = variant.target.map_or("", |target| &targets[target].output);
            let by_output = xxh3_64(format!("{name}\0{stage}\0{output}").as_bytes());
            let case = *earlier_cases.entry(variant.target).and_modify(|count| *count += 1).or_default();
            let has_sibling = variant.target.is_some_and(|target| unlabelled.get(&target) > Some(&1));
            variant.mark = xxh3_64_with_seed(output.as_bytes(), mark);
            variant.id = match (label.as_str(), has_sibling) {
                ("", false) => by_output.wrapping_add(case),
                ("", true) => xxh3_64_with_seed(&content.to_le_bytes(), by_output),
                (label, _) => xxh3_64(format!("{name}\0{stage}\0\0{label}").as_bytes()),
            };
            if label.is_empty() && has_sibling && !hinted.insert(variant.target) && case == 0 {
                let message =
                    format!("more than one `{stage}` sends to `{output}`, so editing one changes its request ids");
                let help = format!("give each a label, which then decides its ids: `{stage} \"NAME\" {{ ... }}`");
                fields.report(Diagnostic::warning(span, message).help(help));
            }
        }
    }
}
