//! The tools for a background job: `read_job`, `write_job` and `stop_job`. The run checks a call, and the daemon
//! carries it out.
//!
//! Invariant: each call is safe to repeat after a restart. A job takes the input of one call only once.

use std::time::Duration;

use lev_protocol::{CallId, CallKind, CallPreview};
use serde::Deserialize;
use serde_json::Value;

use super::BackgroundJob;
use crate::calls::internal::id_text;
use crate::{Action, JobTool, Review, Run, ToolCall, ToolKind};

/// How long a call waits for what the job prints in answer to its input.
const DEFAULT_WAIT_AFTER_INPUT_SECS: f64 = 1.0;
/// How long it waits for a text, if the model has named no time.
const DEFAULT_WAIT_FOR_TEXT_SECS: f64 = 120.0;
const MAX_WAIT_SECS: f64 = 24.0 * 3600.0;
const MAX_INPUT_BYTES: usize = 120 << 10;
const MAX_AWAITED_BYTES: usize = 1 << 10;

/// What a call asks of a job. In the end it gives the job's new output.
#[derive(Clone, Debug, PartialEq)]
pub struct JobRequest {
    pub job: CallId,
    pub action: JobAction,
    /// How much of the output the model has been shown.
    pub read_bytes: u64,
    /// How long to wait for the job's end, or for `until` in its output.
    pub wait: Duration,
    pub until: Option<String>,
}

/// What is done to the job before its output is read.
#[derive(Clone, Debug, PartialEq)]
pub enum JobAction {
    None,
    Write { input: String, close: bool },
    Stop,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReadJob {
    job: Value,
    wait_secs: Option<f64>,
    until: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WriteJob {
    job: Value,
    #[serde(default)]
    input: String,
    close: Option<bool>,
    wait_secs: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StopJob {
    job: Value,
}

impl Run {
    /// What a call of one of these tools asks for, or why it cannot be had.
    pub fn job_request(&self, call: CallId) -> Result<JobRequest, String> {
        let pending = self.pending_call(call).ok_or("the call is over")?;
        let ToolKind::Job(tool) = self.resolve(&pending.call.tool) else { return Err("it is about no job".into()) };
        self.read_job_call(tool, &pending.call).map(|(request, _)| request)
    }

    fn read_job_call(&self, tool: JobTool, call: &ToolCall) -> Result<(JobRequest, &BackgroundJob), String> {
        let (id, action, wait_secs, until) = match tool {
            JobTool::Read => {
                let ReadJob { job, wait_secs, until } = call.parse()?;
                let until = until.filter(|text| !text.is_empty());
                let default_secs = if until.is_some() { DEFAULT_WAIT_FOR_TEXT_SECS } else { 0.0 };
                (job, JobAction::None, wait_secs.unwrap_or(default_secs), until)
            }
            JobTool::Write => {
                let WriteJob { job, input, close, wait_secs } = call.parse()?;
                if input.len() > MAX_INPUT_BYTES {
                    return Err("the input is over the limit of 120 KiB; put it in a file".into());
                }
                let action = JobAction::Write { input, close: close == Some(true) };
                (job, action, wait_secs.unwrap_or(DEFAULT_WAIT_AFTER_INPUT_SECS), None)
            }
            JobTool::Stop => (call.parse::<StopJob>()?.job, JobAction::Stop, MAX_WAIT_SECS, None),
        };
        if wait_secs < 0.0 {
            return Err("`wait_secs` cannot be negative".into());
        }
        if until.as_ref().is_some_and(|text| text.len() > MAX_AWAITED_BYTES) {
            return Err("`until` is over the limit of 1 KiB".into());
        }

        let (job, found) = self.find_job(&id_text(&id))?;
        if tool == JobTool::Write && !found.has_input {
            return Err(format!(
                "job {job} takes no input; only a command started with `background` does, until `close`"
            ));
        }
        let wait = Duration::from_secs_f64(wait_secs.min(MAX_WAIT_SECS));
        Ok((JobRequest { job, action, read_bytes: found.read_bytes, wait, until }, found))
    }

    fn find_job(&self, id: &str) -> Result<(CallId, &BackgroundJob), String> {
        if let Some(found) = self.jobs().held().find(|(job, _)| id.parse() == Ok(job.0)) {
            return Ok(found);
        }
        let known: Vec<_> = self.jobs().held().map(|(job, _)| job.to_string()).collect();
        let others = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        Err(format!(
            "there is no such job; a job is gone once you have read its end, or when its turn is over. \
             Yours are: {others}"
        ))
    }

    pub fn review_job_call(&self, tool: JobTool, call: &ToolCall) -> Review {
        let (request, job) = match self.read_job_call(tool, call) {
            Ok(read) => read,
            Err(why) => return Review::Invalid(why),
        };
        let subject = format!("job {}: {}", request.job, job.command);
        let (kind, title) = match &request.action {
            JobAction::None => (CallKind::Read, format!("Read {subject}")),
            JobAction::Stop => (CallKind::Other, format!("Stop {subject}")),
            // A job may be a shell, so its input is shown whole and judged as a command is.
            JobAction::Write { input, .. } => (CallKind::Execute, format!("# Input for {subject}\n{input}")),
        };
        let mut action = Action { preview: CallPreview { kind, title, ..CallPreview::default() }, ..Action::default() };
        if let JobAction::Write { input, .. } = &request.action {
            action.reach.line = Some(input.clone());
        }
        if tool == JobTool::Write && self.is_confined() && !job.is_confined {
            action.caution = Some("the job runs outside the sandbox".into());
        }
        Review::Action(action)
    }
}
