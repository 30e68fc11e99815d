//! What a user does to a run, and what happens to its daemon.

use lev_core::{FoundJobs, Input, Message};
use lev_protocol::{Answer, Image, Limit, Prompt, RunMode, Scope};
use serde_json::{Value, json};

use super::TestInput;
use crate::harness::setup::from_stored;

pub fn message(text: &str) -> TestInput {
    let prompt = Prompt { text: text.into(), images: Vec::new() };
    TestInput::Message(Box::new(Message { prompt, ..Message::default() }))
}

impl TestInput {
    fn change_message(mut self, change: impl FnOnce(&mut Message)) -> Self {
        let Self::Message(message) = &mut self else { panic!("this input is not a message") };
        change(message);
        self
    }

    pub fn keyed(self, key: &str) -> Self {
        self.change_message(|message| message.key = Some(key.into()))
    }

    pub fn only_if_working(self, is_working: bool) -> Self {
        self.change_message(|message| message.if_working = Some(is_working))
    }

    pub fn with_image(self, bytes: usize) -> Self {
        let image = Image { media_type: "image/png".into(), data: "A".repeat(bytes) };
        self.change_message(|message| message.prompt.images.push(image))
    }

    pub fn with_input(self, name: &str, text: &str) -> Self {
        self.change_message(|message| message.inputs.extend([(name.into(), text.into())]))
    }

    pub fn with_deposit(self, region: &str, text: &str) -> Self {
        self.change_message(|message| message.deposit = Some((region.into(), text.into())))
    }

    pub fn with_client_tool(self, name: &str) -> Self {
        self.change_message(|message| message.client_tools.push(from_stored(&json!({"name": name}))))
    }

    /// It calls a command that stands for this, in its stored form.
    pub fn expanding_to(self, expansion: Value) -> Self {
        self.change_message(|message| message.expansion = Some(Box::new(from_stored(&expansion))))
    }

    pub fn with_lease_ms(self, ms: u32) -> Self {
        self.change_message(|message| message.lease_ms = Some(ms))
    }
}

pub fn cancel() -> TestInput {
    cancel_after("")
}

/// A cancel when the user has seen this much of the reply.
pub fn cancel_after(partial: &str) -> TestInput {
    Input::Cancel { partial: partial.into() }.into()
}

/// Something has happened to the run's files. `event` is in its stored form.
pub fn files(event: Value) -> TestInput {
    Input::Files(from_stored(&event)).into()
}

pub fn pause() -> TestInput {
    Input::Pause.into()
}

pub fn resume() -> TestInput {
    Input::Resume.into()
}

pub fn delete() -> TestInput {
    Input::Delete.into()
}

pub fn compact() -> TestInput {
    TestInput::Compact
}

pub fn set_mode(mode: RunMode) -> TestInput {
    Input::Configure { mode: Some(mode), model: None }.into()
}

pub fn set_model(model: Value) -> TestInput {
    Input::Configure { mode: None, model: Some(from_stored(&model)) }.into()
}

pub fn set_budget(budget: Value) -> TestInput {
    Input::SetBudget(from_stored(&budget)).into()
}

pub fn over_budget(limit: Limit) -> TestInput {
    Input::OverBudget(limit, "it is at its limit".into()).into()
}

pub fn worked(ms: u64) -> TestInput {
    Input::Worked { ms }.into()
}

/// The config is read again, and gives these fields of the settings.
pub fn reopen(settings: Value) -> TestInput {
    TestInput::Reopen { settings, seeds: None }
}

/// As [`reopen`], and the seed that the run owed has run.
pub fn reopen_with_seed(settings: Value, region: &str, text: &str) -> TestInput {
    TestInput::Reopen { settings, seeds: Some(vec![(region.into(), text.into())]) }
}

pub fn reopen_fails(why: &str) -> TestInput {
    Input::SetupRenewed { setup: Err(why.into()), seeds: None, warnings: Vec::new() }.into()
}

pub fn environment(date: &str, git_status: &str) -> TestInput {
    let environment = serde_json::json!({"date": date, "system": "plan9", "git": {"short": git_status}});
    Input::EnvironmentDescribed(serde_json::from_value(environment).unwrap()).into()
}

pub fn wait_ms(ms: i64) -> TestInput {
    TestInput::Wait { ms }
}

/// The daemon dies, and a new one loads the run from its journal. It finds none of the run's jobs.
pub fn restart() -> TestInput {
    TestInput::Restart(FoundJobs::default())
}

/// As [`restart`], and the jobs of these names have started.
pub fn restart_finding(jobs: &[&str]) -> TestInput {
    let started = jobs.iter().map(|name| name.parse().unwrap()).collect();
    TestInput::Restart(FoundJobs { started, reserved: Vec::new() })
}

/// As [`restart`], and the job of this name is certain not to have started.
pub fn restart_finding_reserved(job: &str) -> TestInput {
    TestInput::Restart(FoundJobs { started: Vec::new(), reserved: vec![job.parse().unwrap()] })
}

/// The run is replaced by what its snapshot gives.
pub fn load_snapshot() -> TestInput {
    TestInput::LoadSnapshot
}

pub fn move_out() -> TestInput {
    Input::Move.into()
}

/// The next daemon takes the run up in `/new`. The project may have a set-up command there.
pub fn arrive(setup_command: Option<&str>) -> TestInput {
    let worktree = serde_json::json!({"path": "/new", "branch": "b", "base": "c", "repository": "/r", "git_dir": "/g"});
    let setup = setup_command.map(|command| serde_json::json!({"file": "/r/config", "command": command}));
    let place = serde_json::json!({
        "arrival": {"machine": "box2", "moves": 1}, "workdir": "/new", "worktree": worktree, "setup": setup,
    });
    Input::Arrive(serde_json::from_value(place).unwrap()).into()
}

pub fn home_restored() -> TestInput {
    Input::Restored.into()
}

/// lev itself has a fault.
pub fn break_down() -> TestInput {
    TestInput::BreakDown
}

/// From now on, no model call and no tool call may start.
pub fn occupy_slots() -> TestInput {
    TestInput::SetSlotsFree(false)
}

pub fn free_slots() -> TestInput {
    TestInput::SetSlotsFree(true)
}

fn answer(answer: Answer) -> TestInput {
    TestInput::Answer { call: None, answer }
}

pub fn approve() -> TestInput {
    approve_for(Scope::Once)
}

pub fn approve_for(scope: Scope) -> TestInput {
    answer(Answer::Approve { scope })
}

pub fn deny() -> TestInput {
    deny_for(Scope::Once)
}

pub fn deny_for(scope: Scope) -> TestInput {
    answer(Answer::Deny { feedback: None, scope })
}

pub fn deny_with(feedback: &str) -> TestInput {
    answer(Answer::Deny { feedback: Some(feedback.into()), scope: Scope::Once })
}

pub fn choose(index: usize) -> TestInput {
    answer(Answer::Choice { index })
}

pub fn answer_text(text: &str) -> TestInput {
    answer(Answer::Text { text: text.into() })
}

pub fn client_returns(call: u32, text: &str) -> TestInput {
    TestInput::Answer { call: Some(call), answer: Answer::Result { text: text.into(), is_error: false } }
}

pub fn client_fails(call: u32, text: &str) -> TestInput {
    TestInput::Answer { call: Some(call), answer: Answer::Result { text: text.into(), is_error: true } }
}
