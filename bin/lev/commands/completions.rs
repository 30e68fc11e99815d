//! `lev completions`.

use clap::Command;
use clap_complete::Shell;

use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// The shell to write them for
    shell: Shell,
}

pub fn main(lev: &Command, arguments: &Arguments) {
    // The generator panics if it cannot write, so it does not get the real output.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut visible(lev).version(lev_protocol::RELEASE), "lev", &mut script);
    terminal::write_raw(&script);
}

/// A copy of the command without what is hidden. The generator offers hidden commands and flags like any others.
fn visible(command: &Command) -> Command {
    Command::new(&*command.get_name().to_owned().leak())
        .about(command.get_about().cloned().unwrap_or_default())
        .args(command.get_arguments().filter(|argument| !argument.is_hide_set()))
        .subcommands(command.get_subcommands().filter(|inner| !inner.is_hide_set()).map(visible))
}
