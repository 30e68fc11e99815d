//! Runs a goal's check as a command of the model's would run, and reads what it has printed.

use std::path::{Path, PathBuf};
use std::time::Duration;

use lev_process::{Job, JobSpec, Program};
use lev_protocol::Env;

use super::command::unattended_env;
use crate::Capture;
use crate::secrets::Secrets;

/// The most of a check's output that its agent is given. Failures are listed at the start or at the end.
const MAX_OUTPUT_BYTES: usize = 16 << 10;

/// The job for the shell line of a check, with no confinement yet.
pub fn check_spec(line: String, workdir: &Path, env: &Env, timeout: Duration) -> JobSpec {
    JobSpec {
        program: Program::Shell { line, has_input: false },
        workdir: workdir.to_owned(),
        env: unattended_env(env, workdir),
        timeout: Some(timeout),
        confinement: None,
    }
}

/// What a check that has ended has printed, as a terminal would leave it. A long text loses its middle, and is kept
/// whole at `overflow`. It blocks on the disk.
pub fn check_output(job: &Job, secrets: Secrets, overflow: PathBuf) -> String {
    let mut capture = Capture::of_terminal(MAX_OUTPUT_BYTES, overflow, secrets);
    let mut output = job.output(0);
    while let Some(piece) = output.next_ready() {
        capture.stream_piece(&piece);
    }
    capture.end_stream();
    capture.finish()
}
