//! `lev respond`.

use lev_protocol::{Answer, Error, Home, Interaction, InteractionKind, Respond, Scope};
use serde_json::{Value, json};

use crate::terminal::{self, DIM};
use crate::watch::request;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("answer").requires("request"), group = clap::ArgGroup::new("scope").requires("approve").conflicts_with_all(["deny", "choice", "value"]))]
pub struct Arguments {
    /// The request. Without it, the open ones are listed
    request: Option<String>,
    /// The answer to a question
    #[arg(group = "answer")]
    value: Option<String>,
    /// Pick an option, counted from 0
    #[arg(long, value_name = "N", group = "answer")]
    choice: Option<usize>,
    /// Let the call run, or say yes
    #[arg(long, group = "answer")]
    approve: bool,
    /// With --approve: also calls like it, for the rest of the stage
    #[arg(long, group = "scope")]
    stage: bool,
    /// With --approve: also calls like it, for the rest of the run
    #[arg(long, visible_alias = "session", group = "scope")]
    run: bool,
    /// Refuse the call, or say no
    #[arg(long, group = "answer")]
    deny: bool,
    /// With --deny: tell the model why
    #[arg(long, value_name = "TEXT", requires = "deny", conflicts_with_all = ["approve", "choice", "value"], allow_hyphen_values = true)]
    feedback: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    fn answer(&self) -> Option<Answer> {
        let scope = if self.run {
            Scope::Run
        } else if self.stage {
            Scope::Stage
        } else {
            Scope::Once
        };
        let approval = self.approve.then_some(Answer::Approve { scope });
        approval
            .or(self.deny.then(|| Answer::Deny { feedback: self.feedback.clone(), scope: Scope::Once }))
            .or(self.choice.map(|index| Answer::Choice { index }))
            .or(self.value.clone().map(|text| Answer::Text { text }))
    }
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let mut client = super::client(home, "respond");
    match (arguments.answer(), arguments.request) {
        (Some(answer), Some(request)) => {
            let answered = client.call(Respond { key: None, request, answer }).await?;
            if arguments.json {
                terminal::json(&json!({ "answered": true, "request_id": answered.request_id }));
            } else {
                terminal::line(&format!("answered request {} of run {}", answered.request_id, answered.run_id));
            }
        }
        (None, Some(request)) => {
            let error = super::usage(format!("there is no answer for request {request}"));
            return Err(
                error.with_hint("add --approve, --deny, --choice N or the text; `lev respond` shows the request")
            );
        }
        (_, None) if arguments.json => {
            terminal::json(&client.open_requests().await?.iter().map(row).collect::<Value>())
        }
        (_, None) => list(&client.open_requests().await?),
    }
    Ok(())
}

fn list(requests: &[Interaction]) {
    if requests.is_empty() {
        terminal::line("nothing is waiting for you");
    }
    for open in requests {
        terminal::write(DIM, &format!("run {}\n", open.run_id));
        request::show(open);
        terminal::line(&format!("  {}\n", open.respond_line()));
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
        "required": true,
        "stage_name": open.stage,
        "body": request::body(open),
        "body_format": "plain",
        "outside_workdir": open.outside,
    })
}
