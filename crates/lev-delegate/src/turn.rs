//! One turn of an agent: one process, from its start to the end of all that it started.
//!
//! Invariant: [`Heard::Ended`] is the last thing reported, and comes when no process of the turn is left.

use std::path::PathBuf;
use std::time::Duration;

use lev_core::{Heard, Meter};
use lev_protocol::lines::{Line, LineReader};
use lev_protocol::text::head_and_tail;
use lev_protocol::{MAX_FRAME_BYTES, RunId};
use lev_tools::Supervisors;
use lev_tools::agent::{self, Agent, Exit};
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use crate::dialect::{self, Out};
use crate::rollout::Rollout;
use crate::{Adapter, Format, Wishes};

/// How long an agent gets to save its conversation and exit, once its turn is over.
const EXIT_GRACE: Duration = Duration::from_secs(3);
/// Codex's file may not exist yet, nor its folder, so it is looked at, not watched, and only until it tells.
const LOOK_EVERY: Duration = Duration::from_millis(25);
const MODE_REPORT_LIMIT: Duration = Duration::from_secs(30);
/// An agent that leaves more than this unread is stopped.
const MAX_UNREAD_BYTES: usize = 8 * MAX_FRAME_BYTES;
const MAX_ERROR_BYTES: usize = 3000;
/// These two are in lower case.
const SIGNS_OF_NO_SIGN_IN: &[&str] = &["401", "unauthor", "authenticat", "api key", "auth method", "login", "log in"];
const SIGNS_OF_LOSS: &[&str] = &[
    "no conversation found",
    "no rollout found",
    "no session found",
    "session not found",
    "resource not found",
    "invalid session identifier",
    "no previous sessions",
];

/// What the run tells a turn. Closing the channel stops it too.
pub enum Order {
    Answer {
        ask: String,
        refusal: Option<String>,
    },
    /// The reason becomes the turn's error.
    Halt(String),
}

pub struct Turn {
    pub run: RunId,
    pub adapter: Adapter,
    pub wishes: Wishes,
    pub agent: Agent,
    pub meter: Meter,
    /// The clock stands while a question is open.
    pub timeout: Option<Duration>,
}

struct Channels {
    orders: mpsc::UnboundedReceiver<Order>,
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

impl Turn {
    pub async fn take(
        self,
        supervisors: &Supervisors,
        orders: mpsc::UnboundedReceiver<Order>,
        reports: mpsc::Sender<Heard>,
    ) {
        let (mut channels, mut out) = (Channels { orders, reports }, Out::new(self.meter));
        let rollout = self.rollout().await;
        let outcome = match agent::start(supervisors, &self.run, &self.wishes.workdir, self.agent.clone()).await {
            Ok((process, input, output)) => {
                let mut lines = LineReader::new(output, MAX_FRAME_BYTES);
                self.converse(input, &mut lines, rollout, &mut channels, &mut out).await;
                out.flush();
                channels.report(&mut out).await;
                let ending = process.end(if out.is_halted { Duration::ZERO } else { EXIT_GRACE });
                // Its last words must neither block it nor break its pipe.
                let draining = async {
                    while let Ok(Some(_)) = lines.next().await {}
                    std::future::pending().await
                };
                let exit = tokio::select! { exit = ending => exit, exit = draining => exit };
                self.judge(&exit, &mut out)
            }
            Err(error) => {
                Err(format!("cannot start {} in {}: {error}", self.adapter.name, self.wishes.workdir.display()))
            }
        };
        out.heard.push(Heard::Ended(outcome));
        channels.report(&mut out).await;
    }

    async fn rollout(&self) -> Option<Rollout> {
        self.adapter.mode_name(self.wishes.access).filter(|_| self.adapter.format == Format::Codex)?;
        let variable = |name: &str| self.agent.env.get(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let home =
            variable("CODEX_HOME").or_else(|| Some(variable("HOME").or_else(std::env::home_dir)?.join(".codex")));
        let (home, thread) = (self.wishes.workdir.join(home.unwrap_or_default()), self.wishes.session.clone());
        let before = tokio::task::spawn_blocking(move || Rollout::before(&home, thread.as_deref()));
        Some(before.await.expect("reading a folder does not panic"))
    }

    /// Returns when the turn has an outcome, or the agent has closed its output.
    async fn converse(
        &self,
        input: ChildStdin,
        lines: &mut LineReader<ChildStdout>,
        mut rollout: Option<Rollout>,
        channels: &mut Channels,
        out: &mut Out,
    ) {
        let mut dialect = dialect::open(&self.adapter, &self.wishes, out);
        let (mut input, mut unsent, mut sent) = (Some(input), Vec::new(), 0);
        let (mut deadline, mut named_at) = (self.timeout.map(|timeout| Instant::now() + timeout), None);
        let mut next_look = std::pin::pin!(sleep(Duration::ZERO));
        while out.outcome.is_none() {
            channels.report(out).await;
            if sent == unsent.len() {
                (unsent, sent) = (std::mem::take(&mut out.input).into_bytes(), 0);
                // An agent that asks nothing reads its prompt up to the end of its input.
                input = input.filter(|_| !unsent.is_empty() || self.adapter.can_ask());
            }
            let (began, is_waiting) = (Instant::now(), out.open_asks > 0);
            let writing = async { input.as_mut()?.write(&unsent[sent..]).await.ok() };
            tokio::select! {
                biased;
                order = channels.orders.recv() => match order {
                    Some(Order::Answer { ask, refusal }) => {
                        out.open_asks = out.open_asks.saturating_sub(1);
                        dialect.answer(&ask, refusal.as_deref(), out);
                    }
                    Some(Order::Halt(why)) => out.halt(why),
                    None => out.halt("its run has gone".into()),
                },
                () = sleep_until(deadline.unwrap_or(began)), if deadline.is_some() && !is_waiting => {
                    let secs = self.timeout.unwrap_or_default().as_secs_f64().ceil();
                    out.halt(format!("it was stopped at its time limit of {secs} s; another message continues it"));
                }
                () = &mut next_look, if rollout.is_some() && out.session.is_some() => {
                    look(&mut rollout, named_at.get_or_insert(began).elapsed() > MODE_REPORT_LIMIT, out).await;
                    next_look.as_mut().reset(Instant::now() + LOOK_EVERY);
                }
                // If it has closed its input, what it prints tells why.
                count = writing, if sent < unsent.len() => sent = count.map_or(unsent.len(), |count| sent + count),
                line = lines.next() => match line {
                    Ok(Some(Line::Whole(line))) => dialect.read(&serde_json::from_slice(&line).unwrap_or_default(), out),
                    Ok(Some(Line::TooLong)) => out.notice("a line of the agent's output was over 32 MiB, and was skipped"),
                    Ok(None) | Err(_) => break,
                },
            }
            deadline = deadline.map(|deadline| if is_waiting { deadline + began.elapsed() } else { deadline });
            if out.input.len() > MAX_UNREAD_BYTES {
                out.halt("it does not read its input".into());
            }
        }
        let patience = Instant::now() + EXIT_GRACE;
        while rollout.is_some() && out.outcome == Some(Ok(())) {
            look(&mut rollout, Instant::now() > patience, out).await;
            next_look.as_mut().reset(Instant::now() + LOOK_EVERY);
            next_look.as_mut().await;
        }
    }

    fn judge(&self, exit: &Exit, out: &mut Out) -> Result<(), String> {
        let name = &self.adapter.name;
        let why = match out.outcome.take() {
            Some(Ok(())) => return Ok(()),
            Some(Err(why)) => format!("{name} failed: {why}"),
            None if exit.diagnostics.is_empty() => format!("{name} {} before it finished its turn", exit.how),
            None => format!("{name} {} before it finished its turn; it said: {}", exit.how, exit.diagnostics),
        };
        let lower = why.to_lowercase();
        let shows = |signs: &[&str]| signs.iter().any(|sign| has_words(&lower, sign));
        let fix = if self.wishes.session.is_some() && out.session.is_none() && shows(SIGNS_OF_LOSS) {
            out.heard.push(Heard::Session(None));
            "; the next message starts a new conversation".into()
        } else if shows(SIGNS_OF_NO_SIGN_IN) {
            format!("; to sign in, {}", self.adapter.sign_in.as_deref().unwrap_or("run that agent by itself"))
        } else {
            String::new()
        };
        Err(head_and_tail(&why, MAX_ERROR_BYTES).map_or(why.clone(), |(head, tail)| format!("{head} … {tail}"))
            + fix.as_str())
    }
}

/// Whether a word of `text` starts with `sign`, so that `401` is not found inside an id.
fn has_words(text: &str, sign: &str) -> bool {
    text.match_indices(sign).any(|(at, _)| !text[..at].ends_with(char::is_alphanumeric))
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
