//! `lev respond`.

mod inbox;
mod pauses;
mod walk;

use std::collections::HashMap;
use std::path::PathBuf;

use lev_client::Client;
use lev_client::transcript::ForcedPause;
use lev_protocol::{
    Answer, Error, ErrorCode, Get, Home, Interaction, InteractionKind, RequestId, Respond, RunId, Scope, Status,
    only_match,
};
use serde_json::{Value, json};

use super::BudgetFlags;
use crate::terminal::{self, DIM};
use crate::text_input;
use crate::watch::{Parked, request};
use inbox::Inbox;

/// The answers that are neither a yes nor a no.
const IN_WORDS: [&str; 4] = ["choice", "value", "edit", "file"];
const FOR_A_PAUSE: &str = "For a run that lev has paused";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("answer").requires("request"))]
#[command(group = clap::ArgGroup::new("scope").requires("approve").conflicts_with("deny").conflicts_with_all(IN_WORDS))]
pub struct Arguments {
    /// The request, or a run that lev has paused. Without it, all are asked in turn on a terminal, and listed elsewhere
    #[arg(value_name = "ID")]
    request: Option<String>,
    /// The answer to a question, or the new text of a document
    #[arg(group = "answer")]
    value: Option<String>,
    /// Write the answer in $VISUAL or $EDITOR, starting from the document if there is one to edit
    #[arg(long, group = "answer")]
    edit: bool,
    /// Take the answer from a file, or - for standard input
    #[arg(long, value_name = "PATH", group = "answer")]
    file: Option<PathBuf>,
    /// Pick an option, counted from 0
    #[arg(long, value_name = "N", group = "answer")]
    choice: Option<usize>,
    /// Let the call run, say yes, or keep the document as it is
    #[arg(long, group = "answer")]
    approve: bool,
    /// With --approve: also calls like it, for the rest of the stage
    #[arg(long, group = "scope")]
    stage: bool,
    /// With --approve: also calls like it, for the rest of the run
    #[arg(long, visible_alias = "session", group = "scope")]
    run: bool,
    /// With --approve: also calls like it, always in this project; `lev rules` lists and revokes those. A host is
    /// allowed in every project, by adding it to `sandbox.allow_hosts` in the config
    #[arg(long, visible_alias = "save", group = "scope")]
    always: bool,
    /// Refuse the call, or say no
    #[arg(long, group = "answer")]
    deny: bool,
    /// With --deny: tell the model why. At a checkpoint this sends the stage back, and without it the turn ends
    #[arg(long, value_name = "TEXT", requires = "deny", allow_hyphen_values = true)]
    #[arg(conflicts_with = "approve", conflicts_with_all = IN_WORDS)]
    feedback: Option<String>,
    /// List what waits for you, even on a terminal
    #[arg(long, conflicts_with = "request")]
    list: bool,
    /// List only the runs that lev has paused, which --json otherwise leaves out
    #[arg(long, conflicts_with = "request")]
    paused: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Let the run go on. A limit, which is a new total for its whole tree, does so too
    #[arg(long, group = "answer", conflicts_with_all = ["scope", "feedback"], help_heading = FOR_A_PAUSE)]
    resume: bool,
    #[command(flatten, next_help_heading = FOR_A_PAUSE)]
    limits: BudgetFlags,
}

impl Arguments {
    fn answer(&self) -> Option<Answer> {
        let scope = if self.always {
            Scope::Always
        } else if self.run {
            Scope::Run
        } else if self.stage {
            Scope::Stage
        } else {
            Scope::Once
        };
        if self.approve {
            Some(Answer::Approve { scope })
        } else if self.deny {
            Some(Answer::Deny { feedback: self.feedback.clone(), scope: Scope::Once })
        } else if let Some(index) = self.choice {
            Some(Answer::Choice { index })
        } else {
            self.value.clone().map(|text| Answer::Text { text })
        }
    }
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let mut client = super::client(home, "respond");
    if arguments.resume || arguments.limits != BudgetFlags::default() {
        return resume(&mut client, &arguments).await;
    }
    let Some(mut request) = arguments.request.clone() else {
        return show_inbox(&mut client, &arguments).await;
    };

    let answer = if arguments.edit {
        let open = find(&mut client, &request).await?;
        request = open.id.to_string();
        request::answer_in_editor(&open)?
    } else if let Some(path) = &arguments.file {
        let text = if path.as_os_str() == "-" { text_input::standard_input()? } else { text_input::file(path)? };
        Answer::Text { text }
    } else if let Some(answer) = arguments.answer() {
        answer
    } else {
        let hint = "add --approve, --deny, --choice N, --edit or the text; `lev respond` shows the request";
        let error = super::usage(format!("there is no answer for request {request}")).with_hint(hint);
        return Err(explain_if_paused(&mut client, &request, error).await);
    };

    let answered = match client.call(Respond { key: None, request: request.clone(), answer }).await {
        Err(error) if error.code == ErrorCode::NotFound => {
            return Err(explain_if_paused(&mut client, &request, error).await);
        }
        outcome => outcome?,
    };
    if arguments.json {
        terminal::json(&json!({ "answered": true, "request_id": answered.request_id }));
    } else {
        terminal::line(&format!("answered request {} of run {}", answered.request_id, answered.run_id));
    }
    Ok(())
}

/// Answers a pause, with the limits that the flags give.
async fn resume(client: &mut Client, arguments: &Arguments) -> Result<(), Error> {
    let Some(run) = arguments.request.clone() else {
        return Err(super::usage("a limit needs the run that it is for").with_hint("`lev respond --paused` lists them"));
    };
    if arguments.answer().is_some() || arguments.edit || arguments.file.is_some() {
        let error = super::usage("a limit is for a run, and cannot go with the answer to a request");
        return Err(error.with_hint("give each in a command of its own"));
    }
    let resumed = pauses::resume(client, run, arguments.limits.budget()?).await?;
    if arguments.json {
        terminal::json(&json!({ "answered": true, "run_id": resumed.run_id, "status": resumed.status }));
    } else if resumed.status.is_finished() {
        terminal::line(&format!("{} had already ended: {}", resumed.run_id, resumed.status));
    } else {
        terminal::line(&format!("resumed {}", resumed.run_id));
    }
    Ok(())
}

/// Replaces an error about a request by one that fits, if what was typed names a paused run.
async fn explain_if_paused(client: &mut Client, typed: &str, error: Error) -> Error {
    let Ok(meta) = client.call(Get { run: typed.to_owned() }).await else { return error };
    let run = meta.summary;
    match ForcedPause::of(&run.run_id, run.status, run.waiting_on.as_ref()) {
        Some(pause) => {
            super::usage(format!("run {} {}", pause.run, pause.explanation())).with_hint(pause.respond_line())
        }
        None => error,
    }
}

async fn show_inbox(client: &mut Client, arguments: &Arguments) -> Result<(), Error> {
    // Programs take every element of this list for a request, so pauses have a list of their own.
    if arguments.json && !arguments.paused {
        terminal::json(&client.open_requests().await?.iter().map(row).collect::<Value>());
        return Ok(());
    }
    if client.link().home.fleet().is_some() {
        // A machine that is out of reach takes no answer, and may have requests that it could not tell of.
        terminal::warn(&client.call(Status {}).await?.warnings);
    }
    if !arguments.list && !arguments.paused && terminal::is_interactive() {
        return walk::main(client).await;
    }

    let mut inbox = Inbox::read(client).await?;
    if arguments.paused {
        inbox.requests.clear();
    }
    if arguments.json {
        let pauses: Vec<_> = inbox.pauses.into_iter().map(Parked::Forced).collect();
        let rows: Vec<_> = pauses.iter().map(Parked::row).collect();
        terminal::json(&json!(rows));
    } else if inbox.is_empty() {
        terminal::line(if arguments.paused { "lev has paused no run" } else { "nothing is waiting for you" });
    } else {
        list(&inbox);
    }
    Ok(())
}

/// The one open request whose id starts with what was typed.
async fn find(client: &mut Client, typed: &str) -> Result<Interaction, Error> {
    let mut matches: HashMap<RequestId, _> =
        client.open_requests().await?.into_iter().map(|open| (open.id.clone(), open)).collect();
    matches.retain(|id, _| id.as_str().starts_with(typed));
    let id = only_match("open request", typed, matches.keys().cloned().collect(), "`lev respond` lists them")?;
    Ok(matches.remove(&id).expect("the id is one of the keys"))
}

fn list(inbox: &Inbox) {
    let introduce = |run: &RunId| {
        let root = inbox.root_of(run);
        let below = if root == run { String::new() } else { format!(", below {root}") };
        terminal::write(DIM, &format!("run {run}{below}\n"));
    };
    for open in &inbox.requests {
        introduce(&open.run_id);
        request::show(open);
        terminal::line(&format!("  {}\n", terminal::command(&open.respond_line())));
    }
    for pause in &inbox.pauses {
        introduce(&pause.run);
        pauses::show(pause);
        terminal::line(&format!("  {}\n", terminal::command(&pause.respond_line())));
    }
}

fn row(open: &Interaction) -> Value {
    let is_approval = open.kind == InteractionKind::ToolApproval;
    json!({
        "id": open.id,
        "agent_id": open.run_id,
        "kind": open.kind,
        "prompt": open.prompt,
        "options": open.options,
        "tool_name": is_approval.then_some(&open.tool),
        "tool_arguments": is_approval.then_some(&open.arguments),
        "required": !open.optional,
        "stage_name": open.stage,
        "body": request::body(open),
        "body_format": if open.body.is_some() { "markdown" } else { "plain" },
        "outside_workdir": open.outside,
        "caution": open.caution,
    })
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[test]
    fn always_and_save_give_the_same_answer() {
        for flag in ["--always", "--save"] {
            let command = Arguments::augment_args(Command::new("respond"));
            let matches = command.try_get_matches_from(["respond", "5c1e", "--approve", flag]).unwrap();
            let answer = Arguments::from_arg_matches(&matches).unwrap().answer();
            assert_eq!(answer, Some(Answer::Approve { scope: Scope::Always }));
        }
    }
}
