use super::{Check, Exit, fail, print};
use crate::{Gateway, testing};

pub fn execute(check: &Check, gateway: &Gateway) -> Result<(), Exit> {
    let plan = check.load(gateway)?;
    let mut failed = 0;
    for test in &plan.tests {
        let testing::Report { mismatches, notes } =
            testing::run(&plan, test).map_err(|error| fail(Exit::Failed, error))?;
        failed += usize::from(!mismatches.is_empty());
        print(format!("{} {}\n", if mismatches.is_empty() { "ok  " } else { "FAIL" }, test.name))?;
        for line in mismatches.iter().chain(&notes).flat_map(|text| text.lines()) {
            print(format!("     {line}\n"))?;
        }
    }
    if plan.tests.is_empty() {
        print("The configuration has no `test` block.\n")?;
    }
    print(format!("\n{} passed, {failed} failed\n", plan.tests.len() - failed))?;
    if failed > 0 { Err(Exit::Failed) } else { Ok(()) }
}
