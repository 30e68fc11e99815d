//! Suspends, collects and ends all processes below a supervisor.

use std::collections::HashSet;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions};
use tokio::signal::unix;
use tokio::time::{Instant, timeout};

use crate::{ProcessEnding, tree};

/// How long processes get to clean up after SIGTERM.
const GRACE: Duration = Duration::from_millis(400);
/// How long SIGKILL or SIGSTOP is tried. It fails on a process of another user, or one that is stuck in the kernel.
const SIGNAL_RETRY_TIME: Duration = Duration::from_millis(1000);
const MIN_PAUSE: Duration = Duration::from_millis(20);

/// The supervised program and all that it has started.
pub(super) struct Descendants {
    program: Pid,
    /// How the program ended, once it has been collected.
    ending: Option<ProcessEnding>,
    is_frozen: bool,
}

impl Descendants {
    pub fn new(program: Pid) -> Self {
        Self { program, ending: None, is_frozen: false }
    }

    /// How the program itself ended, if it has by now.
    pub fn program_ending(&mut self) -> Option<ProcessEnding> {
        self.reap();
        self.ending.take()
    }

    pub fn freeze(&mut self) {
        let began = Instant::now();
        let mut seen = HashSet::new();
        // Listing again catches what was forked since the last round.
        while began.elapsed() < SIGNAL_RETRY_TIME {
            let mut new = list();
            new.retain(|pid| seen.insert(*pid));
            if signal_each(new, Signal::STOP) == 0 {
                break;
            }
        }
        self.is_frozen = true;
    }

    pub fn thaw(&mut self) {
        if self.is_frozen {
            self.is_frozen = false;
            // Children go first, so that no parent finds its child stopped.
            signal_each(list().into_iter().rev(), Signal::CONT);
        }
    }

    /// Ends whatever is left, and returns how many processes that was.
    pub async fn end_all(&mut self, child_exits: &mut unix::Signal) -> usize {
        if !self.reap() {
            return 0;
        }
        let count = signal_each(list(), Signal::TERM);
        self.thaw();

        let began = Instant::now();
        while self.reap() && began.elapsed() < GRACE + SIGNAL_RETRY_TIME {
            // Listing again each time catches what was forked since the last round.
            if began.elapsed() >= GRACE {
                signal_each(list(), Signal::KILL);
            }
            let pause = GRACE.saturating_sub(began.elapsed()).max(MIN_PAUSE);
            let _ = timeout(pause, child_exits.recv()).await;
        }
        count
    }

    /// Collects the children that have exited, and returns whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.program => {
                    self.ending = Some(match status.exit_status() {
                        Some(code) => ProcessEnding::Exited(code),
                        None => ProcessEnding::Signalled(status.terminating_signal().unwrap_or(0)),
                    });
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }
}

/// All processes below this one. Parents come before their children.
fn list() -> Vec<Pid> {
    tree::descendants(std::process::id()).into_iter().filter_map(|pid| Pid::from_raw(pid.cast_signed())).collect()
}

/// Sends the signal to each process, and returns how many it reached.
fn signal_each(pids: impl IntoIterator<Item = Pid>, signal: Signal) -> usize {
    let mut reached = 0;
    for pid in pids {
        if rustix::process::kill_process(pid, signal).is_ok() {
            reached += 1;
        }
    }
    reached
}
