//! One turn of an agent: one process, from its start to the end of all that it started.
//!
//! Invariant: its end is the last thing reported, and comes when no process of the turn is left.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;

use lev_core::{AgentReport, Meter};
use lev_process::{AgentCommand, PipedProcess, Pipes, Supervisors};
use lev_protocol::lines::{Line, LineReader};
use lev_protocol::{MAX_FRAME_BYTES, RunId};
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use crate::dialect::{self, Dialect};
use crate::rollout::Rollout;
use crate::state::TurnState;
use crate::{Adapter, StreamFormat, TurnOptions, json, outcome};

/// How long an agent gets to save its conversation and exit, once its turn is over.
const EXIT_GRACE: Duration = Duration::from_secs(3);
/// Codex's rollout may not exist yet, nor its folder, so it is polled until it gives the mode.
const ROLLOUT_POLL_INTERVAL: Duration = Duration::from_millis(25);
/// How long Codex may work, once it has named its thread, without recording its mode.
const MODE_REPORT_LIMIT: Duration = Duration::from_secs(30);
/// An agent that leaves more than this unread is stopped.
const MAX_UNREAD_BYTES: usize = 8 * MAX_FRAME_BYTES;

/// What the run tells a turn. Closing the channel stops it too.
pub enum TurnCommand {
    /// Answers the question `ask`. Without a `refusal`, the call is allowed.
    Answer { ask: String, refusal: Option<String> },
    /// Suspends the agent and all that it has started, or lets them go on.
    Freeze(bool),
    /// Stops the agent. The reason becomes the turn's error.
    Halt(String),
}

/// One turn of another agent, ready to run.
pub struct AgentTurn {
    pub run: RunId,
    pub adapter: Adapter,
    pub options: TurnOptions,
    pub command: AgentCommand,
    /// The running totals that the agent gave in its earlier turns.
    pub meter: Meter,
    /// How long the agent may work. The clock stands while a question is open or the agent is frozen.
    pub timeout: Option<Duration>,
}

impl AgentTurn {
    /// Runs the agent until its turn is over and its processes have ended. The last report is the turn's end.
    pub async fn run(
        self,
        supervisors: &Supervisors,
        commands: mpsc::UnboundedReceiver<TurnCommand>,
        reports: mpsc::Sender<AgentReport>,
    ) {
        let rollout = self.rollout().await;
        let started = supervisors.start_agent(&self.run, &self.options.workdir, self.command.clone()).await;
        let (process, Pipes { input, output }) = match started {
            Ok(started) => started,
            Err(error) => {
                let why = format!("cannot start {} in {}: {error}", self.adapter.name, self.options.workdir.display());
                let _ = reports.send(AgentReport::Ended(Err(why))).await;
                return;
            }
        };

        let mut state = TurnState::new(self.meter);
        let dialect = dialect::open(&self.adapter, &self.options, &mut state);
        let mut running = RunningTurn {
            process,
            lines: LineReader::new(output, MAX_FRAME_BYTES),
            dialect,
            state,
            commands,
            reports,
            rollout,
            is_frozen: false,
        };
        let input = AgentInput { pipe: Some(input), stays_open: self.adapter.can_ask(), unsent: VecDeque::new() };
        running.converse(input, self.timeout).await;
        running.end(&self).await;
    }

    /// The file in which Codex will record its mode, if the agent is Codex and must be in one.
    async fn rollout(&self) -> Option<Rollout> {
        if self.adapter.format != StreamFormat::Codex || self.adapter.mode_name(self.options.access).is_none() {
            return None;
        }
        let home = self.options.workdir.join(self.codex_home().unwrap_or_default());
        let thread = self.options.session.clone();
        let rollout = tokio::task::spawn_blocking(move || Rollout::before(&home, thread.as_deref()));
        Some(rollout.await.expect("reading a folder does not panic"))
    }

    fn codex_home(&self) -> Option<PathBuf> {
        let variable = |name: &str| self.command.env.get(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        if let Some(codex_home) = variable("CODEX_HOME") {
            return Some(codex_home);
        }
        let home = variable("HOME").or_else(std::env::home_dir)?;
        Some(home.join(".codex"))
    }
}

/// A turn whose process has started.
struct RunningTurn<'a> {
    process: PipedProcess<'a>,
    lines: LineReader<ChildStdout>,
    dialect: Box<dyn Dialect>,
    state: TurnState,
    commands: mpsc::UnboundedReceiver<TurnCommand>,
    reports: mpsc::Sender<AgentReport>,
    /// It is there until Codex's mode has been checked.
    rollout: Option<Rollout>,
    is_frozen: bool,
}

impl RunningTurn<'_> {
    /// Returns when the turn has an outcome, or the agent has closed its output. It then closes the agent's input.
    async fn converse(&mut self, mut input: AgentInput, time_limit: Option<Duration>) {
        let mut time_worked = Duration::ZERO;
        let mut time_worked_at_first_poll = None;
        let mut next_poll = std::pin::pin!(sleep(Duration::ZERO));

        while self.state.outcome.is_none() {
            let began = Instant::now();
            let is_working = self.state.open_asks == 0 && !self.is_frozen;
            send_reports(&self.reports, &mut self.state).await;
            if let Err(why) = input.queue(&std::mem::take(&mut self.state.input)) {
                return self.state.halt(why);
            }

            let is_timed = is_working && time_limit.is_some();
            let time_left = time_limit.unwrap_or_default().saturating_sub(time_worked);
            let should_poll = self.rollout.is_some() && self.state.session.is_some() && !self.is_frozen;
            tokio::select! {
                biased;
                command = self.commands.recv() => match command {
                    Some(command) => self.execute(command).await,
                    None => self.state.halt("its run has gone".into()),
                },
                () = sleep_until(began + time_left), if is_timed => {}
                () = &mut next_poll, if should_poll => {
                    let waited = time_worked - *time_worked_at_first_poll.get_or_insert(time_worked);
                    self.poll_rollout(waited > MODE_REPORT_LIMIT).await;
                    next_poll.as_mut().reset(Instant::now() + ROLLOUT_POLL_INTERVAL);
                }
                () = input.send_some(), if !input.unsent.is_empty() => {}
                line = self.lines.next() => match line {
                    Ok(Some(Line::Whole(line))) => self.dialect.read(&json::parse_line(&line), &mut self.state),
                    Ok(Some(Line::TooLong)) => {
                        self.state.notice("a line of the agent's output was over 32 MiB, and was skipped");
                    }
                    Ok(None) | Err(_) => break,
                },
            }

            if is_working {
                time_worked += began.elapsed();
            }
            if let Some(limit) = time_limit
                && time_worked >= limit
                && self.state.outcome.is_none()
            {
                let secs = limit.as_secs();
                self.state.halt(format!("it was stopped at its time limit of {secs} s; another message continues it"));
            }
        }

        // It had finished before it was frozen, and has yet to save its conversation.
        if self.is_frozen && !self.state.is_halted {
            self.process.set_frozen(false).await;
        }
        // A turn does not count as a success until its mode has been checked.
        let deadline = Instant::now() + EXIT_GRACE;
        while self.rollout.is_some() && self.state.outcome == Some(Ok(())) {
            next_poll.as_mut().await;
            self.poll_rollout(Instant::now() > deadline).await;
            next_poll.as_mut().reset(Instant::now() + ROLLOUT_POLL_INTERVAL);
        }
    }

    async fn execute(&mut self, command: TurnCommand) {
        match command {
            TurnCommand::Answer { ask, refusal } => {
                self.state.open_asks = self.state.open_asks.saturating_sub(1);
                self.dialect.answer(&ask, refusal.as_deref(), &mut self.state);
            }
            TurnCommand::Freeze(is_frozen) => {
                self.is_frozen = is_frozen;
                self.process.set_frozen(is_frozen).await;
            }
            TurnCommand::Halt(why) => self.state.halt(why),
        }
    }

    /// Checks Codex's mode if it has recorded it by now, or if this is the last poll. No poll follows a check.
    async fn poll_rollout(&mut self, is_last: bool) {
        let Some(mut rollout) = self.rollout.take() else { return };
        let thread = self.state.session.clone();
        let read = tokio::task::spawn_blocking(move || {
            let mode = thread.and_then(|thread| rollout.mode(&thread));
            (mode, rollout)
        });
        match read.await {
            Ok((None, rollout)) if !is_last => self.rollout = Some(rollout),
            Ok((mode, _)) => self.state.check_mode(mode.as_deref()),
            Err(_) => self.state.check_mode(None),
        }
    }

    /// Ends the agent's processes, and then reports how the turn has ended.
    async fn end(mut self, turn: &AgentTurn) {
        self.state.end_reply();
        send_reports(&self.reports, &mut self.state).await;

        let grace = if self.state.is_halted { Duration::ZERO } else { EXIT_GRACE };
        // Its last words must neither block it nor break its pipe.
        let drain = async {
            while let Ok(Some(_)) = self.lines.next().await {}
            std::future::pending().await
        };
        let exit = tokio::select! {
            exit = self.process.end(grace) => exit,
            never = drain => never,
        };
        outcome::report(&turn.adapter, &turn.options, &exit, &mut self.state);
        send_reports(&self.reports, &mut self.state).await;
    }
}

/// Passes on what the run has not been told yet. A run that is slow to store it holds the agent back.
async fn send_reports(reports: &mpsc::Sender<AgentReport>, state: &mut TurnState) {
    for report in std::mem::take(&mut state.reports) {
        let _ = reports.send(report).await;
    }
}

/// The agent's standard input, with what has yet to be written to it.
struct AgentInput {
    pipe: Option<ChildStdin>,
    /// An agent that asks nothing reads its prompt up to the end of its input, so its pipe must close.
    stays_open: bool,
    unsent: VecDeque<u8>,
}

impl AgentInput {
    fn queue(&mut self, text: &str) -> Result<(), String> {
        self.unsent.extend(text.as_bytes());
        if self.unsent.is_empty() && !self.stays_open {
            self.pipe = None;
        }
        if self.unsent.len() > MAX_UNREAD_BYTES {
            return Err("it does not read its input".into());
        }
        Ok(())
    }

    /// Writes as much as the pipe takes. It is safe to cancel.
    async fn send_some(&mut self) {
        let (next_bytes, _) = self.unsent.as_slices();
        if let Some(pipe) = &mut self.pipe
            && let Ok(count) = pipe.write(next_bytes).await
        {
            self.unsent.drain(..count);
        } else {
            // The agent has closed its input, and what it prints tells why.
            self.unsent.clear();
        }
    }
}
