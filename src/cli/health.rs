use clap::Args;

use super::remote::{Remote, block_on};
use super::{Exit, fail, print};

#[derive(Args)]
#[command(after_help = "\
Examples:
  pipe health
  pipe health --ready --admin gateway.internal:9999

Exit status: 0 healthy; 1 not.")]
pub struct Health {
    #[command(flatten)]
    remote: Remote,
    /// Ask whether every input has opened, rather than whether it is alive
    #[arg(long)]
    ready: bool,
}

impl Health {
    pub fn execute(&self) -> Result<(), Exit> {
        block_on(async {
            let (path, quality) = if self.ready { ("ready", "ready") } else { ("health", "healthy") };
            let response = self.remote.get(&[path]).await?;
            if response.status().is_success() {
                return print(format!("{quality}\n"));
            }
            let (status, body) = (response.status(), response.text().await.unwrap_or_default());
            Err(fail(Exit::Failed, format!("not {quality}: {status} {body}")))
        })
    }
}
