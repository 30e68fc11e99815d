//! `lev report`, which sums a run up for a pull request.

mod facts;
mod markdown;

use std::process::ExitCode;

use lev_client::{Follower, Update};
use lev_protocol::{Cursor, Env, Error, Get, Home, Subscribe};
use lev_tools::secrets::{Secrets, is_secret};

use crate::terminal;
use facts::Facts;

#[derive(clap::Args)]
#[command(after_help = "It is made from the journal alone, so it reads the same after the files have changed or gone.")]
pub struct Arguments {
    /// The run. Its children count too
    id: String,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<ExitCode, Error> {
    let mut client = super::starting_client(home.clone(), "report");
    let run = client.call(Get { run: arguments.id }).await?;
    let request = Subscribe { since: Some(Cursor::default()), run: Some(run.summary.run_id.to_string()), tree: true };
    let mut events = Follower::start(client.link(), request).await?;
    let mut facts = Facts::new(home, run.summary.run_id.clone());
    while let Update::Event(event, _) = events.next().await? {
        facts.take(*event);
    }
    facts.finish();
    let mut report = markdown::render(&run, &facts);
    mask_secrets(&mut report);
    terminal::write_raw(report.as_bytes());
    Ok(ExitCode::SUCCESS)
}

/// Masks the values of the caller's secret variables, and those that the text itself gives to such a name.
fn mask_secrets(text: &mut String) {
    let mut secrets = Secrets::of(&Env::capture(), &[]);
    for word in text.split(|c: char| c.is_whitespace() || c == '`') {
        let Some((name, value)) = word.split_once('=') else { continue };
        let name = name.rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default();
        let value = value.trim_matches(['"', '\'', ';']);
        if is_secret(name, value, &[]) {
            secrets.add(name, value);
        }
    }
    secrets.mask(text);
}
