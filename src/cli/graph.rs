use std::fmt::{self, Display, Formatter};

use super::{Check, Exit, print};
use crate::Gateway;
use crate::plan::{Plan, Stage};

pub const EXAMPLES: &str = "\
Example:
  pipe graph --allow-unset config/ > topology.mmd

The graph has names and types only: no address and no secret.";

pub fn execute(check: &Check, gateway: &Gateway) -> Result<(), Exit> {
    print(Mermaid(&check.load(gateway)?).to_string())
}

struct Mermaid<'a>(&'a Plan);

/// Nodes are numbered, since a name could be one of Mermaid's keywords.
impl Display for Mermaid<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Plan { inputs, outputs, stores, pipes, .. } = self.0;
        writeln!(out, "flowchart LR")?;
        for (index, input) in inputs.iter().enumerate() {
            writeln!(out, "  input{index}([\"{} ({})\"])", label(&input.name), input.provider)?;
        }
        for (index, output) in outputs.iter().enumerate() {
            writeln!(out, "  output{index}([\"{} ({})\"])", label(&output.name), output.provider)?;
        }
        for (index, store) in stores.iter().enumerate() {
            writeln!(out, "  store{index}[(\"{} ({})\")]", label(&store.name), store.provider)?;
        }
        for (index, pipe) in pipes.iter().enumerate() {
            writeln!(out, "  pipe{index}[\"{}\"]", label(&pipe.name))?;
            for input in pipe.inputs.iter().filter_map(|name| inputs.iter().position(|input| input.name == *name)) {
                writeln!(out, "  input{input} --> pipe{index}")?;
            }
            let store = pipe.dedupe.as_ref().and_then(|dedupe| dedupe.store.as_ref());
            if let Some(store) = stores.iter().position(|known| Some(&known.name) == store) {
                writeln!(out, "  pipe{index} <-.->|dedupe| store{store}")?;
            }
            for target in &pipe.targets {
                let Some(output) = outputs.iter().position(|output| output.name == target.output) else { continue };
                let arrow = match target.stage {
                    Stage::Enrich => "<-.->",
                    Stage::OnFail => "-.->",
                    _ => "-->",
                };
                writeln!(out, "  pipe{index} {arrow}|{}| output{output}", target.stage.name())?;
            }
        }
        Ok(())
    }
}

/// Mermaid reads HTML and Markdown in a label, so punctuation becomes its entity code.
fn label(name: &str) -> String {
    // Only an underscore at the start of a word can open emphasis.
    let previous = std::iter::once(' ').chain(name.chars());
    let escape = |(character, previous): (char, char)| match character {
        '_' if previous.is_alphanumeric() => character.to_string(),
        _ if character.is_alphanumeric() || " -.".contains(character) => character.to_string(),
        _ => format!("#{};", u32::from(character)),
    };
    name.chars().zip(previous).map(escape).collect()
}
