//! Background jobs, the worktree's set-up command, and the hosts that a confined command connects to.

use lev_core::{Input, JobReport, ProjectTrust};
use lev_protocol::{CallId, CallResult, Host};
use serde_json::json;

use super::{Call, TestInput, call};

fn reported(call: u32, text: &str, report: JobReport) -> TestInput {
    Input::JobReported { call: CallId(call), result: CallResult::completed(text), report }.into()
}

/// The command had `background`. Its result shows 5 bytes of its output.
pub fn goes_to_background(call: u32) -> TestInput {
    reported(call, "it runs on", JobReport::Detached { read_bytes: 5, is_asked_for: true })
}

/// The command becomes a job though the model has not asked for that. Its result shows 5 bytes of its output.
pub fn outlasts_its_wait(call: u32) -> TestInput {
    reported(call, "it runs on", JobReport::Detached { read_bytes: 5, is_asked_for: false })
}

pub fn read_job(job: u32) -> Call {
    call("read_job", json!({"job": job}))
}

pub fn write_job(job: u32, input: &str) -> Call {
    call("write_job", json!({"job": job, "input": input}))
}

pub fn stop_job(job: u32) -> Call {
    call("stop_job", json!({"job": job}))
}

/// The call has shown the output of a running job up to `read_bytes`.
pub fn has_read(call: u32, job: u32, read_bytes: u64) -> TestInput {
    reported(call, "more", JobReport::Read { job: CallId(job), read_bytes, ending: None })
}

/// The call has shown the last of a job's output.
pub fn has_read_end(call: u32, job: u32) -> TestInput {
    reported(call, "the end", JobReport::Read { job: CallId(job), read_bytes: 0, ending: Some("exited".into()) })
}

pub fn job_ends(job: u32) -> TestInput {
    Input::JobEnded { job: CallId(job), ending: "exited".into() }.into()
}

pub fn setup_trusted() -> TestInput {
    Input::SetupChecked(Ok(ProjectTrust::Granted)).into()
}

pub fn setup_declined() -> TestInput {
    Input::SetupChecked(Ok(ProjectTrust::Declined)).into()
}

pub fn setup_undecided() -> TestInput {
    Input::SetupChecked(Ok(ProjectTrust::Undecided { digest: "s1".into(), shown: "npm ci".into() })).into()
}

pub fn setup_cannot_run(why: &str) -> TestInput {
    Input::SetupChecked(Err(why.into())).into()
}

/// Port 443 of the host of this name.
pub fn host(name: &str) -> Host {
    Host::new(name, 443).unwrap()
}

/// A confined command connects to a host that no list allows.
pub fn connects_to(name: &str) -> TestInput {
    Input::HostWanted(host(name)).into()
}
