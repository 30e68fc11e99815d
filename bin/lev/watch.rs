//! Follows runs and their descendants from a terminal or a script, and takes the user's answers.
//!
//! Invariant: a typed line answers only a request that was on the screen before it was typed.

pub mod request;
mod transcript;

use std::collections::{HashMap, HashSet, VecDeque};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use lev_client::{Client, Follower, Outline, Turn, Update, paused};
use lev_protocol::text::{counted, excerpt};
use lev_protocol::{
    Answer, Cancel, Cursor, EndReason, Env, Error, ErrorCode, EventKind, Interaction, InteractionKind, Message,
    MessageId, Respond, RunId, RunStatus, Scope, Subscribe,
};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

use crate::terminal::{self, BOLD, DIM, INTERRUPTED, progress};
use transcript::Transcript;

/// For this long after a request is settled elsewhere, a typed answer may have been meant for it.
const REACTION_TIME: Duration = Duration::from_secs(2);

pub fn interrupts() -> Result<Signal, Error> {
    signal(SignalKind::interrupt())
        .map_err(|error| Error::new(ErrorCode::Internal, format!("cannot listen for Ctrl-C: {error}")))
}

struct Typed {
    line: String,
    /// While this is held the terminal is not read, so that an editor can have it.
    hold: Option<std::sync::mpsc::Sender<()>>,
}

pub struct Watch {
    client: Client,
    run: RunId,
    /// The turn that this process asked for. Without one the whole run is shown, and Ctrl-C only detaches.
    turn: Option<Turn>,
    approves_by_itself: bool,
    transcript: Transcript,
    outline: Outline,
    /// Lines from the user, if there is one.
    typed: Option<mpsc::Receiver<Typed>>,
    /// The tree's open requests that have not been shown, oldest first.
    queue: VecDeque<Interaction>,
    /// The one that a typed line answers.
    asked: Option<Interaction>,
    /// When the request on the screen was last settled elsewhere.
    overtaken: Option<Instant>,
    status: RunStatus,
    is_at_step_limit: bool,
    is_live: bool,
}

impl Watch {
    pub fn whole_run(client: Client, run: RunId) -> Self {
        Self {
            transcript: Transcript::new(run.clone()),
            outline: Outline::new(run.clone()),
            client,
            run,
            turn: None,
            approves_by_itself: false,
            typed: terminal::is_interactive().then(typed_lines),
            queue: VecDeque::new(),
            asked: None,
            overtaken: None,
            status: RunStatus::Starting,
            is_at_step_limit: false,
            is_live: false,
        }
    }

    pub fn turn(client: Client, run: RunId, turn: Turn) -> Self {
        Self { turn: Some(turn), ..Self::whole_run(client, run) }
    }

    /// For the demo: with no one at a terminal, it answers in the user's place.
    pub fn approving_by_itself(self) -> Self {
        Self { approves_by_itself: self.typed.is_none(), ..self }
    }

    pub async fn run(mut self, mut interrupts: Signal) -> Result<ExitCode, Error> {
        let request = Subscribe { since: Some(Cursor::default()), run: Some(self.run.to_string()), tree: true };
        let mut follower = Follower::start(self.client.link(), request).await?;
        loop {
            tokio::select! {
                biased;
                _ = interrupts.recv() => {
                    self.transcript.end_line();
                    if self.turn.is_none() {
                        let run = &self.run;
                        terminal::write(DIM, &format!("detached; the run goes on, and `lev cancel {run}` ends it\n"));
                        return Ok(ExitCode::from(INTERRUPTED));
                    }
                    progress::wait_below_for(Some("cancelling; Ctrl-C again leaves at once"));
                    tokio::select! {
                        cancelled = self.client.call(Cancel { run: self.run.to_string() }) => drop(cancelled?),
                        _ = interrupts.recv() => return Ok(ExitCode::from(INTERRUPTED)),
                    }
                }
                typed = next_line(&mut self.typed) => self.take_line(typed).await,
                update = follower.next() => {
                    if self.take_update(update?) {
                        let has_succeeded = self.status == RunStatus::Complete && !self.is_at_step_limit;
                        return Ok(if has_succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE });
                    }
                }
            }
            self.ask().await;
            let is_free = self.asked.is_none() && self.queue.is_empty();
            progress::wait_below_for(self.transcript.awaited().filter(|_| is_free).as_deref());
        }
    }

    /// For a whole run. One that has finished may still have a child that asks.
    fn has_nothing_left(&self) -> bool {
        self.is_live && self.turn.is_none() && self.status.is_finished() && self.queue.is_empty()
    }

    /// Returns whether the watch is over.
    fn take_update(&mut self, update: Update) -> bool {
        let Update::Event(event, _) = update else {
            self.is_live = true;
            return self.has_nothing_left();
        };
        let was_begun = self.turn.is_none_or(|turn| turn.has_begun());
        let (is_root, milestone) = (event.run_id == self.run, self.outline.take(&event));
        if let EventKind::InteractionOpened { request } = &event.kind {
            // The client that declared a tool answers its calls.
            self.queue.extend((request.kind != InteractionKind::ClientTool).then(|| (**request).clone()));
        } else if let EventKind::InteractionSettled { request_id, settlement, .. } = &event.kind {
            self.queue.retain(|request| request.id != *request_id);
            if self.asked.take_if(|request| request.id == *request_id).is_some() {
                self.overtaken = Some(Instant::now());
            }
            if let Some(child) = self.outline.child_name(&event.run_id).filter(|_| was_begun) {
                self.transcript.line(DIM, &format!("  {child}: {settlement}"));
            }
        }
        // Pieces would keep breaking up a prompt, and a committed event states them in full.
        let is_withheld = self.asked.is_some() && event.cursor.is_none();
        if is_root && !is_withheld && (was_begun || matches!(event.kind, EventKind::ToolCallProposed { .. })) {
            self.transcript.show(&event.kind);
        }
        milestone.iter().filter(|_| was_begun).for_each(|milestone| self.transcript.mark(milestone));
        if let (EventKind::StatusChanged { status, .. }, true) = (&event.kind, is_root) {
            self.status = *status;
        }
        if let (EventKind::Completed { reason, .. }, true) = (&event.kind, is_root) {
            self.is_at_step_limit = *reason == EndReason::MaxIterations;
        }
        if self.turn.is_none() && matches!(event.kind, EventKind::InteractionSettled { .. }) {
            return self.has_nothing_left();
        }
        is_root
            && match &mut self.turn {
                Some(turn) => turn.ends_with(&event.kind),
                None => self.is_live && matches!(event.kind, EventKind::Completed { .. }),
            }
    }

    /// Shows open requests once the past is through: one at a time to a person, else all of them.
    async fn ask(&mut self) {
        // A line that is only half typed is left in the terminal: cut short, its end might read as a yes.
        while let Some(typed) = self.typed.as_mut().and_then(|typed| typed.try_recv().ok()) {
            self.take_line(Some(typed)).await;
        }
        if let Some(request) = self.asked.as_ref().filter(|_| !self.transcript.shows_prompt()) {
            // Other lines have come in between, and the answer must not seem to be about them.
            let from = self.outline.child_name(&request.run_id).map(|child| format!(" from {child}"));
            let reminder = format!("  still open{}: {}", from.unwrap_or_default(), excerpt(&request.prompt, 100));
            self.transcript.line(DIM, &reminder);
            self.transcript.prompt(&request::prompt(request));
        }
        while self.is_live
            && self.asked.is_none()
            && let Some(request) = self.queue.pop_front()
        {
            self.put(request).await;
        }
    }

    async fn put(&mut self, request: Interaction) {
        self.transcript.end_line();
        if let Some(child) = self.outline.child_name(&request.run_id) {
            self.transcript.line(BOLD, &format!("◆ {child} asks"));
        }
        request::show(&request);
        if self.typed.is_some() {
            terminal::write(DIM, &format!("  from another terminal: {}\n", request.respond_line()));
            self.transcript.prompt(&request::prompt(&request));
            self.asked = Some(request);
            return;
        }
        terminal::line(&format!("  {}", request.respond_line()));
        if self.approves_by_itself {
            terminal::write(BOLD, "  There is no terminal to ask, so the demo answers this itself.\n");
            let answer = if request.kind == InteractionKind::ToolApproval && request.outside.is_empty() {
                Answer::Approve { scope: Scope::Once }
            } else {
                Answer::Deny {
                    feedback: Some("no one is here; stay in the project and decide for yourself".into()),
                    scope: Scope::Once,
                }
            };
            self.answer(&request, answer).await;
        }
    }

    async fn take_line(&mut self, typed: Option<Typed>) {
        let Some(Typed { line, hold }) = typed else {
            (self.typed, self.asked) = (None, None);
            return;
        };
        self.transcript.line_was_typed();
        let asked = self.asked.clone();
        let answer = asked.as_ref().and_then(|request| request::read_answer(request, &line));
        let to_edit = asked.as_ref().filter(|request| request.kind == InteractionKind::EditText && hold.is_some());
        let is_late = self.overtaken.take().is_some_and(|at| at.elapsed() < REACTION_TIME);
        if is_late && (answer.is_some() || request::looks_like_an_approval(&line)) {
            return terminal::write(DIM, "  that request was already settled\n");
        } else if let Some(request) = to_edit {
            let edited = request::answer_in_editor(request);
            drop(hold);
            return match edited {
                Ok(answer) => self.answer(request, answer).await,
                Err(error) => terminal::report(&error),
            };
        } else if let Some((request, answer)) = asked.as_ref().zip(answer) {
            return self.answer(request, answer).await;
        } else if line.trim().contains(' ') || (asked.is_none() && !line.trim().is_empty()) {
            let message = Message { run: self.run.to_string(), text: line, env: Env::capture(), ..Message::default() };
            match self.client.call(message).await {
                // The message may have just missed the turn, and then it starts the next.
                Ok(queued) => self.turn = self.turn.map(|turn| turn.extended_to(queued.message)),
                Err(error) => terminal::report(&error),
            }
        }
        if asked.is_some() {
            terminal::write(DIM, "  that is no answer to this request; a sentence goes to the agent afterwards\n");
        }
    }

    async fn answer(&mut self, request: &Interaction, answer: Answer) {
        match self.client.call(Respond { key: None, request: request.id.to_string(), answer }).await {
            Ok(_) => self.asked = None,
            Err(error) => terminal::report(&error),
        }
    }
}

fn typed_lines() -> mpsc::Receiver<Typed> {
    let (sender, lines) = mpsc::channel(16);
    std::thread::spawn(move || {
        std::io::BufRead::split(std::io::stdin().lock(), b'\n').map_while(Result::ok).try_for_each(|line| {
            let (line, (hold, released)) = (String::from_utf8_lossy(&line).into_owned(), std::sync::mpsc::channel());
            let hold = Some(hold).filter(|_| request::asks_for_editor(&line));
            sender.blocking_send(Typed { line, hold }).map(|()| _ = released.recv())
        })
    });
    lines
}

async fn next_line(typed: &mut Option<mpsc::Receiver<Typed>>) -> Option<Typed> {
    match typed {
        Some(lines) => lines.recv().await,
        None => std::future::pending().await,
    }
}

/// Waits for many runs, or for one in silence. It speaks only on standard error, when a run parks or does not complete.
pub async fn wait_for_all(
    mut client: Client,
    mut events: Follower,
    runs: &[RunId],
    message: MessageId,
    mut interrupts: Signal,
) -> Result<ExitCode, Error> {
    let mut turns: HashMap<&RunId, Turn> = runs.iter().map(|run| (run, Turn::of(message))).collect();
    let mut watched: HashSet<RunId> = runs.iter().cloned().collect();
    let mut code = ExitCode::SUCCESS;
    while !turns.is_empty() {
        progress::wait_for(Some(&format!("waiting for {}", counted(turns.len(), "run"))));
        let update = tokio::select! {
            update = events.next() => update?,
            _ = interrupts.recv() => {
                for run in turns.keys() {
                    client.call(Cancel { run: run.to_string() }).await?;
                }
                return Ok(ExitCode::FAILURE);
            }
        };
        let Update::Event(event, _) = update else { continue };
        let run = &event.run_id;
        if matches!(&event.kind, EventKind::Spawned { parent: Some(parent), .. } if watched.contains(parent)) {
            watched.insert(run.clone());
        } else if !watched.contains(run) {
            continue;
        }
        let ends = turns.get_mut(run).is_some_and(|turn| turn.ends_with(&event.kind));
        if let EventKind::InteractionOpened { request } = &event.kind {
            terminal::aside(&format!("{run} is waiting: {}\n  {}", request.prompt, request.respond_line()));
        } else if let EventKind::StatusChanged { status: RunStatus::Paused, waiting_on } = &event.kind {
            terminal::aside(&paused(run, waiting_on.as_ref()));
        } else if let EventKind::Notice { text } = &event.kind {
            terminal::aside(&format!("{run}: {text}"));
        } else if let (EventKind::Completed { status, reason, error }, true) = (&event.kind, ends) {
            turns.remove(run);
            if *reason == EndReason::MaxIterations {
                terminal::aside(&format!("{run}: {}", EndReason::AT_STEP_LIMIT));
                code = ExitCode::FAILURE;
            } else if *status != RunStatus::Complete {
                terminal::aside(&format!("{run}: {}", error.as_deref().unwrap_or(status.as_str())));
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}
