//! What a run is told of its goal's check.

use lev_core::{CheckResult, CheckVerdict, Input};

use super::TestInput;

fn exited(verdict: CheckVerdict, code: i32, output: &str) -> TestInput {
    let ending = format!("exit status {code}");
    Input::CheckReturned(CheckResult { verdict, exit_code: Some(code), ending, output: output.into() }).into()
}

pub fn check_passes() -> TestInput {
    exited(CheckVerdict::Passed, 0, "")
}

pub fn check_fails(output: &str) -> TestInput {
    exited(CheckVerdict::Failed, 1, output)
}

pub fn check_is_stopped() -> TestInput {
    Input::CheckReturned(CheckResult::bare(CheckVerdict::Stopped, "stopped")).into()
}

pub fn check_is_lost() -> TestInput {
    Input::CheckReturned(CheckResult::lost("lost")).into()
}

pub fn check_cannot_start() -> TestInput {
    Input::CheckReturned(CheckResult::bare(CheckVerdict::NotStarted, "no shell")).into()
}
