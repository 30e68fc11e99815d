//! `lev respond`.

mod walk;

use std::collections::HashMap;
use std::path::PathBuf;

use lev_client::Client;
use lev_protocol::{Answer, Error, Home, Interaction, InteractionKind, List, RequestId, Respond, Scope, only_match};
use serde_json::{Value, json};

use crate::terminal::{self, DIM};
use crate::text_input;
use crate::watch::request;

/// The answers that are neither a yes nor a no.
const IN_WORDS: [&str; 4] = ["choice", "value", "edit", "file"];

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("answer").requires("request"))]
#[command(group = clap::ArgGroup::new("scope").requires("approve").conflicts_with("deny").conflicts_with_all(IN_WORDS))]
pub struct Arguments {
    /// The request. Without it, the open ones are asked one by one on a terminal, and listed elsewhere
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
    /// With --approve: add the host to `sandbox.allow_hosts` in the config
    #[arg(long, group = "scope")]
    save: bool,
    /// Refuse the call, or say no
    #[arg(long, group = "answer")]
    deny: bool,
    /// With --deny: tell the model why. At a checkpoint this sends the stage back, and without it the turn ends
    #[arg(long, value_name = "TEXT", requires = "deny", allow_hyphen_values = true)]
    #[arg(conflicts_with = "approve", conflicts_with_all = IN_WORDS)]
    feedback: Option<String>,
    /// List the open requests, even on a terminal
    #[arg(long, conflicts_with = "request")]
    list: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    fn answer(&self) -> Option<Answer> {
        let scope = if self.save {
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
    let Some(mut request) = arguments.request.clone() else {
        return show_open_requests(&mut client, &arguments).await;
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
        return Err(super::usage(format!("there is no answer for request {request}")).with_hint(hint));
    };

    let answered = client.call(Respond { key: None, request, answer }).await?;
    if arguments.json {
        terminal::json(&json!({ "answered": true, "request_id": answered.request_id }));
    } else {
        terminal::line(&format!("answered request {} of run {}", answered.request_id, answered.run_id));
    }
    Ok(())
}

async fn show_open_requests(client: &mut Client, arguments: &Arguments) -> Result<(), Error> {
    if arguments.json {
        terminal::json(&client.open_requests().await?.iter().map(row).collect::<Value>());
        Ok(())
    } else if !arguments.list && terminal::is_interactive() {
        walk::main(client).await
    } else {
        list(client).await
    }
}

/// The one open request whose id starts with what was typed.
async fn find(client: &mut Client, typed: &str) -> Result<Interaction, Error> {
    let mut matches: HashMap<RequestId, _> =
        client.open_requests().await?.into_iter().map(|open| (open.id.clone(), open)).collect();
    matches.retain(|id, _| id.as_str().starts_with(typed));
    let id = only_match("open request", typed, matches.keys().cloned().collect(), "`lev respond` lists them")?;
    Ok(matches.remove(&id).expect("the id is one of the keys"))
}

async fn list(client: &mut Client) -> Result<(), Error> {
    let requests = client.open_requests().await?;
    if requests.is_empty() {
        terminal::line("nothing is waiting for you");
        return Ok(());
    }
    let mut runs = client.runs(List { ended_within_secs: Some(0), ..List::default() }).await?;
    super::add_ancestors(client, &mut runs).await?;
    let parents: HashMap<_, _> =
        runs.iter().filter_map(|run| Some((&run.run_id, run.parent_run_id.as_ref()?))).collect();
    for open in &requests {
        let root = std::iter::successors(parents.get(&open.run_id), |run| parents.get(*run)).last();
        let below = root.map(|root| format!(", below {root}")).unwrap_or_default();
        terminal::write(DIM, &format!("run {}{below}\n", open.run_id));
        request::show(open);
        terminal::line(&format!("  {}\n", open.respond_line()));
    }
    Ok(())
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
