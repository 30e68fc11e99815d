//! `lev trust`.

use std::path::PathBuf;

use lev_protocol::text::revealed;
use lev_protocol::{Error, Home, Revoke, Trust, TrustRecord, Trusted};
use serde_json::json;

use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// The project's folder, or one of its files [default: this folder]
    #[arg(value_name = "DIR")]
    path: Option<PathBuf>,
    /// List the answers that are remembered
    #[arg(long, conflicts_with_all = ["path", "revoke"])]
    list: bool,
    /// Forget the answers for this folder and those in it, so that the next turn asks again
    #[arg(long)]
    revoke: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let path = super::absolute(&arguments.path.unwrap_or_else(|| ".".into()))?;
    let mut client = super::starting_client(home, "trust");
    let records = if arguments.list {
        client.call(Trusted {}).await?
    } else if arguments.revoke {
        client.call(Revoke { path: path.clone() }).await?
    } else {
        vec![client.call(Trust { path: path.clone() }).await?]
    };
    if arguments.json {
        terminal::json(&json!(records));
    } else if arguments.list {
        print_list(&records);
    } else if arguments.revoke && records.is_empty() {
        terminal::line(&format!("no answer is remembered for {}", path.display()));
    } else if arguments.revoke {
        for record in &records {
            terminal::line(&format!("revoked {}", record.blueprint.display()));
        }
    } else {
        for record in &records {
            print_trusted(record);
        }
    }
    Ok(())
}

fn print_list(records: &[TrustRecord]) {
    if records.is_empty() {
        return terminal::line("no project has been trusted or declined");
    }
    let row = |record: &TrustRecord| {
        let answer = if record.trusted { "trusted" } else { "declined" };
        [answer.to_owned(), record.blueprint.display().to_string()]
    };
    terminal::table(["ANSWER", "FILE"], records.iter().map(row));
}

fn print_trusted(record: &TrustRecord) {
    let blueprint = record.blueprint.display();
    if record.shown.is_empty() {
        return terminal::line(&format!("{blueprint} brings nothing that needs trust"));
    }
    terminal::line(&format!("{}\n\ntrusted {blueprint}, until any of this changes", revealed(&record.shown)));
}
