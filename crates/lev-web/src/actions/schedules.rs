//! Fires, pauses, resumes or removes a schedule.

use lev_protocol::{PauseSchedule, RemoveSchedule, RunSchedule, Schedules};
use serde::Deserialize;

use super::Outcome;
use crate::app::{Form, Visit};
use crate::refusal::Refusal;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Change {
    Run,
    Pause,
    Resume,
    Remove,
}

#[derive(Deserialize)]
pub struct Fields {
    key: Option<String>,
    name: String,
    change: Change,
}

pub async fn change(visit: Visit, Form(Fields { key, name, change }): Form<Fields>) -> Result<Outcome, Refusal> {
    if matches!(change, Change::Run | Change::Resume) {
        let schedules = visit.call(Schedules {}).await?;
        let schedule = schedules.iter().find(|schedule| schedule.name == name);
        visit
            .app
            .caps
            .check_schedule(&schedule.ok_or_else(|| Refusal::not_found("there is no such schedule"))?.terms)?;
    }
    let notice = match change {
        Change::Run => visit.call(RunSchedule { key, name }).await.map(|_| "started"),
        Change::Pause => visit.call(PauseSchedule { name, paused: true }).await.map(|_| "paused"),
        Change::Resume => visit.call(PauseSchedule { name, paused: false }).await.map(|_| "resumed"),
        Change::Remove => visit.call(RemoveSchedule { name }).await.map(|_| "removed"),
    }?;
    visit.app.refresh_pages();
    Ok(Outcome::notice(notice))
}
