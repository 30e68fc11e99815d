//! `lev msg`, `attach`, `cancel`, `pause` and `resume`.

use std::process::ExitCode;

use lev_fleet::Fleet;
use lev_protocol::{Cancel, Changed, Env, Error, ErrorCode, Get, Home, Message, Pause, Queued, Resume, RunStatus};

use super::{BudgetFlags, chat, client};
use crate::terminal;
use crate::watch::{self, Watch};

#[derive(clap::Args)]
pub struct Target {
    /// The run
    id: String,
}

#[derive(clap::Args)]
pub struct MessageArguments {
    /// The run
    id: String,
    /// What to tell it
    #[arg(allow_hyphen_values = true)]
    text: String,
}

#[derive(clap::Args)]
#[command(after_help = "A limit is a new total for the run's whole tree, not an amount to add.")]
pub struct ResumeArguments {
    /// The run
    id: String,
    #[command(flatten)]
    limits: BudgetFlags,
}

#[derive(clap::Args)]
pub struct CancelArguments {
    /// The run
    id: String,
    /// With no daemon running, cancel it in the journal. In a fleet, give up a run whose machine is away
    #[arg(long)]
    force: bool,
}

pub async fn message(home: Home, arguments: MessageArguments) -> Result<(), Error> {
    let message = Message { run: arguments.id, text: arguments.text, env: Env::capture(), ..Message::default() };
    let queued = client(home, "msg").call(message).await?;
    terminal::warn(&queued.warnings);
    terminal::line("message delivered");
    say_if_held(&queued);
    Ok(())
}

/// Says why the run does not read the message at once, if it does not.
pub fn say_if_held(queued: &Queued) {
    match queued.status {
        RunStatus::WaitingInput => {
            terminal::aside("the run reads it once its request is answered or its children end; see `lev respond`")
        }
        RunStatus::Paused => terminal::aside(&format!(
            "the run is paused, and reads it when it goes on; `lev resume {}` has it do so now",
            queued.run_id
        )),
        RunStatus::Starting | RunStatus::Running | RunStatus::Complete | RunStatus::Error | RunStatus::Cancelled => {}
    }
}

pub async fn attach(home: Home, target: Target) -> Result<ExitCode, Error> {
    let mut client = client(home.clone(), "attach");
    let run = client.call(Get { run: target.id }).await?.summary;
    if home.fleet().is_none() && chat::can_show(&run) {
        return chat::attach(home, run).await;
    }
    Watch::whole_run(client, run.run_id).run(watch::interrupts()?).await
}

pub async fn cancel(home: Home, arguments: CancelArguments) -> Result<(), Error> {
    let outcome = match client(home.clone(), "cancel").call(Cancel { run: arguments.id.clone() }).await {
        outcome if home.fleet().is_some() => return cancel_in_fleet(&home, outcome, arguments).await,
        Err(error) if error.code == ErrorCode::NoDaemon && arguments.force => {
            lev_daemon::cancel_offline(&home, arguments.id).await
        }
        Err(error) if error.code == ErrorCode::NoDaemon => {
            Err(error.with_hint("start it with `lev daemon start`, or add --force to cancel the run without it"))
        }
        outcome => outcome,
    };
    confirm("cancelled", &outcome?);
    Ok(())
}

/// `asked` is what has come of an ordinary cancel.
async fn cancel_in_fleet(home: &Home, asked: Result<Changed, Error>, arguments: CancelArguments) -> Result<(), Error> {
    match asked {
        Err(error) if matches!(error.code, ErrorCode::Unreachable | ErrorCode::WrongState) && arguments.force => {
            let run = Fleet::open(home).await?.cancel_by_force(&arguments.id).await?;
            terminal::line(&format!("gave up {run}; if its machine returns, it is cancelled there"));
        }
        Err(error) if error.code == ErrorCode::Unreachable => {
            return Err(error.with_hint("try again when it is back, or add --force to give the run up without it"));
        }
        outcome => confirm("cancelled", &outcome?),
    }
    Ok(())
}

pub async fn pause(home: Home, target: Target) -> Result<(), Error> {
    let outcome = client(home, "pause").call(Pause { run: target.id }).await?;
    confirm("paused", &outcome);
    Ok(())
}

pub async fn resume(home: Home, arguments: ResumeArguments) -> Result<(), Error> {
    let budget = arguments.limits.budget()?;
    let request = Resume { run: arguments.id, env: Some(Env::capture()), budget, replace_env: false };
    let outcome = client(home, "resume").call(request).await?;
    let verb = if outcome.status.is_finished() { "updated" } else { "resumed" };
    confirm(verb, &outcome);
    Ok(())
}

fn confirm(verb: &str, Changed { run_id, status, changed }: &Changed) {
    if *changed {
        terminal::line(&format!("{verb} {run_id}"));
    } else {
        terminal::line(&format!("{run_id} had already ended: {status}"));
    }
}
