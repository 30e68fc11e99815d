//! Commands that outlast their call, and commands that outlast the daemon.

mod background;
mod restarts;

use crate::harness::*;

/// A command that detaches from its shell and outlives it, unless lev ends it.
const LINGER: &str = "setsid sh -c 'echo $$ > pid; exec tail -f /dev/null' >/dev/null 2>&1 & wait";
/// Goes on once the test has called [`let_go`].
const HOLD: &str = "echo $$ > pid; until [ -e go ]; do sleep 0.01; done";

pub fn background(command: &str) -> Step {
    call("shell", json!({"command": command, "background": true, "wait_secs": 0}))
}

fn let_go(w: &World) {
    w.write("go", "");
}

fn until_gone(pid: u32) {
    until("the command to end", || (!is_alive(pid)).then_some(()));
}

fn until_no_folder_is_left(w: &World) {
    until("the jobs' folders to go", || w.job_folders().is_empty().then_some(()));
}
