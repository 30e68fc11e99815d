//! One turn of an agent: one process, from its start to the end of all that it started.
//!
//! Invariant: its end is the last thing reported, and comes when no process of the turn is left.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;

use lev_core::{Heard, Meter};
use lev_process::{AgentCommand, PipedProcess, Pipes, Supervisors};
use lev_protocol::lines::{Line, LineReader};
use lev_protocol::{MAX_FRAME_BYTES, RunId};
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use crate::dialect::{self, Out};
use crate::rollout::Rollout;
use crate::{Adapter, StreamFormat, TurnOptions, outcome};

/// How long an agent gets to save its conversation and exit, once its turn is over.
const EXIT_GRACE: Duration = Duration::from_secs(3);
/// Codex's file may not exist yet, nor its folder, so it is looked at, not watched, and only until it tells.
const LOOK_EVERY: Duration = Duration::from_millis(25);
const MODE_REPORT_LIMIT: Duration = Duration::from_secs(30);
/// An agent that leaves more than this unread is stopped.
const MAX_UNREAD_BYTES: usize = 8 * MAX_FRAME_BYTES;

/// What the run tells a turn. Closing the channel stops it too.
pub enum TurnCommand {
    Answer {
        ask: String,
        refusal: Option<String>,
    },
    /// Suspends the agent and all that it has started, or lets them go on.
    Freeze(bool),
    /// The reason becomes the turn's error.
    Halt(String),
}

pub struct AgentTurn {
    pub run: RunId,
    pub adapter: Adapter,
    pub options: TurnOptions,
    pub command: AgentCommand,
    pub meter: Meter,
    /// The clock stands while a question is open or the agent is frozen.
    pub timeout: Option<Duration>,
}

struct Channels {
    orders: mpsc::UnboundedReceiver<TurnCommand>,
    reports: mpsc::Sender<Heard>,
}

impl Channels {
    /// A run that is slow to store them holds the agent back.
    async fn report(&self, out: &mut Out) {
        for heard in std::mem::take(&mut out.heard) {
            let _ = self.reports.send(heard).await;
        }
    }
}

impl AgentTurn {
    pub async fn run(
        self,
        supervisors: &Supervisors,
        orders: mpsc::UnboundedReceiver<TurnCommand>,
        reports: mpsc::Sender<Heard>,
    ) {
        let (mut channels, mut out) = (Channels { orders, reports }, Out::new(self.meter));
        let rollout = self.rollout().await;
        match supervisors.start_agent(&self.run, &self.options.workdir, self.command.clone()).await {
            Ok((mut process, Pipes { input, output })) => {
                let mut lines = LineReader::new(output, MAX_FRAME_BYTES);
                self.converse(&mut process, input, &mut lines, rollout, &mut channels, &mut out).await;
                out.flush();
                channels.report(&mut out).await;
                let grace = if out.is_halted { Duration::ZERO } else { EXIT_GRACE };
                // Its last words must neither block it nor break its pipe.
                let draining = async {
                    while let Ok(Some(_)) = lines.next().await {}
                    std::future::pending().await
                };
                let exit = tokio::select! { exit = process.end(grace) => exit, exit = draining => exit };
                outcome::report(&self.adapter, &self.options, &exit, &mut out);
            }
            Err(error) => {
                let (name, folder) = (&self.adapter.name, self.options.workdir.display());
                out.heard.push(Heard::Ended(Err(format!("cannot start {name} in {folder}: {error}"))));
            }
        }
        channels.report(&mut out).await;
    }

    async fn rollout(&self) -> Option<Rollout> {
        self.adapter.mode_name(self.options.access).filter(|_| self.adapter.format == StreamFormat::Codex)?;
        let variable = |name: &str| self.command.env.get(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let home =
            variable("CODEX_HOME").or_else(|| Some(variable("HOME").or_else(std::env::home_dir)?.join(".codex")));
        let (home, thread) = (self.options.workdir.join(home.unwrap_or_default()), self.options.session.clone());
        let before = tokio::task::spawn_blocking(move || Rollout::before(&home, thread.as_deref()));
        Some(before.await.expect("reading a folder does not panic"))
    }

    /// Returns when the turn has an outcome, or the agent has closed its output.
    async fn converse(
        &self,
        process: &mut PipedProcess<'_>,
        input: ChildStdin,
        lines: &mut LineReader<ChildStdout>,
        mut rollout: Option<Rollout>,
        channels: &mut Channels,
        out: &mut Out,
    ) {
        let mut dialect = dialect::open(&self.adapter, &self.options, out);
        let mut input = Input { pipe: Some(input), stays_open: self.adapter.can_ask(), unsent: VecDeque::new() };
        let (mut worked, mut named_after, mut is_frozen) = (Duration::ZERO, None, false);
        let mut next_look = std::pin::pin!(sleep(Duration::ZERO));
        while out.outcome.is_none() {
            let (began, is_working) = (Instant::now(), out.open_asks == 0 && !is_frozen);
            channels.report(out).await;
            if let Err(why) = input.queue(&std::mem::take(&mut out.input)) {
                return out.halt(why);
            }
            let time_left = self.timeout.filter(|_| is_working).map(|timeout| timeout.saturating_sub(worked));
            tokio::select! {
                biased;
                order = channels.orders.recv() => match order {
                    Some(TurnCommand::Answer { ask, refusal }) => {
                        out.open_asks = out.open_asks.saturating_sub(1);
                        dialect.answer(&ask, refusal.as_deref(), out);
                    }
                    Some(TurnCommand::Freeze(wanted)) => {
                        is_frozen = wanted;
                        process.set_frozen(wanted).await;
                    }
                    Some(TurnCommand::Halt(why)) => out.halt(why),
                    None => out.halt("its run has gone".into()),
                },
                () = sleep_until(began + time_left.unwrap_or_default()), if time_left.is_some() => {}
                () = &mut next_look, if rollout.is_some() && out.session.is_some() && !is_frozen => {
                    look(&mut rollout, worked - *named_after.get_or_insert(worked) > MODE_REPORT_LIMIT, out).await;
                    next_look.as_mut().reset(Instant::now() + LOOK_EVERY);
                }
                () = input.send_some(), if !input.unsent.is_empty() => {}
                line = lines.next() => match line {
                    Ok(Some(Line::Whole(line))) => dialect.read(&dialect::parse(&line), out),
                    Ok(Some(Line::TooLong)) => out.notice("a line of the agent's output was over 32 MiB, and was skipped"),
                    Ok(None) | Err(_) => break,
                },
            }
            if is_working {
                worked += began.elapsed();
            }
            if let Some(timeout) = self.timeout.filter(|timeout| worked >= *timeout && out.outcome.is_none()) {
                let secs = timeout.as_secs();
                out.halt(format!("it was stopped at its time limit of {secs} s; another message continues it"));
            }
        }
        // It had finished before it was frozen, and has yet to save its conversation.
        if is_frozen && !out.is_halted {
            process.set_frozen(false).await;
        }
        let patience = Instant::now() + EXIT_GRACE;
        while rollout.is_some() && out.outcome == Some(Ok(())) {
            next_look.as_mut().await;
            look(&mut rollout, Instant::now() > patience, out).await;
            next_look.as_mut().reset(Instant::now() + LOOK_EVERY);
        }
    }
}

/// The agent's standard input.
struct Input {
    pipe: Option<ChildStdin>,
    /// An agent that asks nothing reads its prompt up to the end of its input.
    stays_open: bool,
    unsent: VecDeque<u8>,
}

impl Input {
    fn queue(&mut self, text: &str) -> Result<(), String> {
        self.unsent.extend(text.as_bytes());
        if self.unsent.is_empty() && !self.stays_open {
            self.pipe = None;
        }
        if self.unsent.len() > MAX_UNREAD_BYTES { Err("it does not read its input".into()) } else { Ok(()) }
    }

    /// Safe to cancel. If the agent has closed its input, what it prints tells why.
    async fn send_some(&mut self) {
        let sent = match &mut self.pipe {
            Some(pipe) => pipe.write(self.unsent.as_slices().0).await.ok(),
            None => None,
        };
        self.unsent.drain(..sent.unwrap_or(self.unsent.len()));
    }
}

/// Checks Codex's mode if it has told it by now, or if this is the last look. The rollout is then taken.
async fn look(rollout: &mut Option<Rollout>, is_last: bool, out: &mut Out) {
    let (Some(mut file), thread) = (rollout.take(), out.session.clone()) else { return };
    let read = tokio::task::spawn_blocking(move || (thread.and_then(|thread| file.mode(&thread)), file));
    match read.await {
        Ok((None, file)) if !is_last => *rollout = Some(file),
        read => out.check_mode(read.ok().and_then(|(mode, _)| mode).as_deref()),
    }
}
