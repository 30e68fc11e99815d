//! One turn of an agent: one process, from its start to the end of all that it started. The process is a job, so a new
//! daemon can go on with the turn.
//!
//! Invariant: its end is the last thing reported, and comes when no process of the turn is left.

use std::path::PathBuf;
use std::time::Duration;

use lev_core::{AgentProgress, Meter};
use lev_process::{Job, JobSpec};
use lev_protocol::lines::{Line, LineReader};
use lev_protocol::{MAX_FRAME_BYTES, RunId};
use serde::{Deserialize, Serialize};
use tokio::io::DuplexStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::dialect::{self, Dialect};
use crate::feed::{PlacedReport, ReportFeed, StoredAnswer};
use crate::rollout::Rollout;
use crate::state::TurnState;
use crate::{Adapter, StreamFormat, TurnOptions, json, outcome};

/// How long an agent gets to save its conversation and exit, once its turn is over.
const EXIT_GRACE: Duration = Duration::from_secs(3);
/// Codex's rollout may not exist yet, nor its folder, so it is polled until it gives the mode.
const ROLLOUT_POLL_INTERVAL: Duration = Duration::from_millis(25);
/// How long Codex may work, once it has named its thread, without recording its mode.
const MODE_REPORT_LIMIT: Duration = Duration::from_secs(30);

/// What the run tells a turn. Closing the channel stops it too.
pub enum TurnCommand {
    /// Answers the question `ask`. Without a `refusal`, the call is allowed.
    Answer { ask: String, refusal: Option<String> },
    /// Suspends the agent and all that it has started, or lets them go on.
    Freeze(bool),
    /// Stops the agent. The reason becomes the turn's error.
    Halt(String),
}

/// One turn of another agent, ready to run. It is kept with the turn's job, so it can only gain fields with defaults.
#[derive(Serialize, Deserialize)]
pub struct AgentTurn {
    pub run: RunId,
    pub adapter: Adapter,
    pub options: TurnOptions,
    pub command: JobSpec,
    /// The running totals that the agent gave in its earlier turns.
    pub meter: Meter,
    /// How long the agent may work. The clock stands while a question is open or the agent is frozen.
    pub timeout: Option<Duration>,
    /// The file in which Codex will record its mode, if the agent is Codex and must be in one.
    rollout: Option<Rollout>,
}

impl AgentTurn {
    /// It blocks on the disk.
    pub fn new(run: RunId, adapter: Adapter, options: TurnOptions, command: JobSpec, meter: Meter) -> Self {
        let mut turn = Self { run, adapter, options, command, meter, timeout: None, rollout: None };
        if turn.adapter.format == StreamFormat::Codex && turn.adapter.mode_name(turn.options.access).is_some() {
            let home = turn.options.workdir.join(turn.codex_home().unwrap_or_default());
            turn.rollout = Some(Rollout::before(&home, turn.options.session.as_deref()));
        }
        turn
    }

    /// Follows the agent's job until its turn is over and its processes have ended. The last report is the turn's end.
    /// `progress` is how far an earlier daemon has come with it.
    pub async fn run(
        self,
        job: Job,
        progress: AgentProgress,
        commands: mpsc::UnboundedReceiver<TurnCommand>,
        reports: mpsc::Sender<PlacedReport>,
    ) {
        let mut state = TurnState::new(self.meter);
        let dialect = dialect::open(&self.adapter, &self.options, &mut state);
        let time_worked = Duration::from_millis(progress.worked_ms);
        let mut running = RunningTurn {
            lines: LineReader::new(job.output(0).into_stream(), MAX_FRAME_BYTES),
            job,
            dialect,
            state,
            commands,
            feed: ReportFeed::new(reports, progress),
            rollout: self.rollout.clone(),
            answer_count: 0,
            is_frozen: false,
        };
        running.pass_on().await;
        // An agent that asks nothing reads its prompt up to the end of its input.
        if !self.adapter.can_ask() {
            running.job.close_input();
        }
        running.catch_up().await;
        running.converse(time_worked, self.timeout).await;
        running.end(&self).await;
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
struct RunningTurn {
    job: Job,
    lines: LineReader<DuplexStream>,
    dialect: Box<dyn Dialect>,
    state: TurnState,
    commands: mpsc::UnboundedReceiver<TurnCommand>,
    feed: ReportFeed,
    /// It is there until Codex's mode has been checked.
    rollout: Option<Rollout>,
    answer_count: usize,
    is_frozen: bool,
}

impl RunningTurn {
    /// Reads again what the journal has already. The run's commands wait, since an answer needs its question.
    async fn catch_up(&mut self) {
        while self.feed.is_catching_up() && self.state.outcome.is_none() {
            // The turn has reached its end before, so no more than what is there may be waited for.
            if self.feed.has_stored_end() {
                self.job.stop();
            }
            let Ok(Some(line)) = self.lines.next().await else { return };
            self.read(line).await;
        }
    }

    async fn read(&mut self, line: Line) {
        self.feed.begin_line();
        match line {
            Line::Whole(line) => self.dialect.read(&json::parse_line(&line), &mut self.state),
            Line::TooLong => self.state.notice("a line of the agent's output was over 32 MiB, and was skipped"),
        }
        self.pass_on().await;
    }

    /// Sends the agent and the run what the last line has caused.
    async fn pass_on(&mut self) {
        self.send_input(format!("line {}", self.feed.line()));
        for StoredAnswer { ask, refusal } in self.feed.send(std::mem::take(&mut self.state.reports)).await {
            self.answer(&ask, refusal.as_deref());
            // The run has these from the first time.
            self.state.reports.clear();
        }
    }

    fn answer(&mut self, ask: &str, refusal: Option<&str>) {
        self.state.open_asks = self.state.open_asks.saturating_sub(1);
        self.dialect.answer(ask, refusal, &mut self.state);
        self.answer_count += 1;
        self.send_input(format!("answer {}", self.answer_count));
    }

    /// `key` names the cause of the input. Every daemon gives it the same name, so the agent gets it once.
    fn send_input(&mut self, key: String) {
        if !self.state.input.is_empty() {
            self.job.write(key, std::mem::take(&mut self.state.input));
        }
    }

    /// Returns when the turn has an outcome, or the agent has ended.
    async fn converse(&mut self, mut time_worked: Duration, time_limit: Option<Duration>) {
        let mut time_worked_at_first_poll = None;
        let mut next_poll = std::pin::pin!(sleep(Duration::ZERO));

        while self.state.outcome.is_none() {
            let began = Instant::now();
            let is_working = self.state.open_asks == 0 && !self.is_frozen;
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
                line = self.lines.next() => match line {
                    Ok(Some(line)) => self.read(line).await,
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
            self.job.set_frozen(false);
        }
        self.job.close_input();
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
                self.answer(&ask, refusal.as_deref());
                self.feed.send_unplaced(std::mem::take(&mut self.state.reports)).await;
            }
            TurnCommand::Freeze(is_frozen) => {
                self.is_frozen = is_frozen;
                self.job.set_frozen(is_frozen);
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
        self.feed.begin_end();
        self.state.end_reply();
        self.feed.send(std::mem::take(&mut self.state.reports)).await;

        let grace = if self.state.is_halted { Duration::ZERO } else { EXIT_GRACE };
        if timeout(grace, self.job.wait()).await.is_err() {
            self.job.stop();
        }
        outcome::report(turn, &self.job.wait().await, &mut self.state);
        self.feed.send(std::mem::take(&mut self.state.reports)).await;
    }
}
