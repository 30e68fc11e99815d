//! Sends a run a message, and pauses, resumes or cancels it.

use lev_protocol::{Cancel, Message, Pause, Resume};
use serde::Deserialize;

use super::{LimitFields, Outcome, filled};
use crate::app::{Form, Path, Visit};
use crate::refusal::Refusal;

#[derive(Deserialize)]
pub struct MessageFields {
    key: Option<String>,
    text: String,
}

pub async fn message(
    visit: Visit,
    Path(id): Path<String>,
    Form(fields): Form<MessageFields>,
) -> Result<Outcome, Refusal> {
    let run = visit.run(&id).await?.run_id.to_string();
    let text = filled(fields.text).ok_or_else(|| Refusal::bad_request("write a message first"))?;
    visit.call(Message { key: fields.key, run, text, env: visit.app.caps.env(), ..Message::default() }).await?;
    Ok(Outcome::default())
}

pub async fn pause(visit: Visit, Path(id): Path<String>) -> Result<Outcome, Refusal> {
    let run = visit.run(&id).await?.run_id.to_string();
    let paused = visit.call(Pause { run }).await?;
    Ok(Outcome::notice(if paused.changed { "paused" } else { "it was not at work" }))
}

pub async fn resume(visit: Visit, Path(id): Path<String>, Form(limits): Form<LimitFields>) -> Result<Outcome, Refusal> {
    let run = visit.run(&id).await?;
    // To resume a run that has failed starts a turn, which a form that is sent again must not do.
    if run.status.is_finished() {
        return Ok(Outcome::notice("it has ended; a message starts it again"));
    }
    let budget = limits.budget()?;
    let root = visit.app.overview.borrow().root_of(&run.run_id).clone();
    visit.app.caps.check_raise(&*visit.run(root.as_str()).await?, budget)?;
    let env = Some(visit.app.caps.env());
    let resumed = visit.call(Resume { run: run.run_id.to_string(), env, replace_env: false, budget }).await?;
    Ok(Outcome::notice(if resumed.changed { "resumed" } else { "it was not paused" }))
}

pub async fn cancel(visit: Visit, Path(id): Path<String>) -> Result<Outcome, Refusal> {
    let run = visit.run(&id).await?.run_id.to_string();
    let cancelled = visit.call(Cancel { run }).await?;
    Ok(Outcome::notice(if cancelled.changed { "cancelled" } else { "it had ended already" }))
}
