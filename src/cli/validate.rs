use super::{Check, Exit, print};
use crate::Gateway;

pub fn execute(check: &Check, gateway: &Gateway) -> Result<(), Exit> {
    let plan = check.load(gateway)?;
    let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let parts =
        [counted(plan.inputs.len(), "input"), counted(plan.pipes.len(), "pipe"), counted(plan.outputs.len(), "output")];
    print(format!("The configuration is valid: {}.\n", parts.join(", ")))
}
