use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::{Cli, Exit, print};

#[derive(Args)]
#[command(after_help = "\
Examples:
  pipe completions bash > ~/.local/share/bash-completion/completions/pipe
  pipe completions zsh > \"${fpath[1]}/_pipe\"
  pipe completions fish > ~/.config/fish/completions/pipe.fish")]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn execute(&self) -> Result<(), Exit> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "pipe", &mut script);
        print(script)
    }
}
