//! Follows runs from a terminal or a script, and takes the user's answers.
//!
//! Invariant: a typed line answers only a request that was on the screen before it was typed.

pub mod request;
mod transcript;

use std::collections::HashMap;
use std::process::ExitCode;

use lev_client::{Client, Follower, Turn, Update};
use lev_protocol::{
    Answer, Cancel, Cursor, Env, Error, ErrorCode, EventKind, Interaction, InteractionKind, Message, MessageId,
    Respond, RunId, RunStatus, Scope, Subscribe,
};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

use crate::terminal::{self, BOLD, DIM};
use transcript::Transcript;

/// What a shell reports for a process that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

pub fn interrupts() -> Result<Signal, Error> {
    signal(SignalKind::interrupt())
        .map_err(|error| Error::new(ErrorCode::Internal, format!("cannot listen for Ctrl-C: {error}")))
}

fn exit_code(status: RunStatus) -> ExitCode {
    if status == RunStatus::Complete { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

pub struct Watch {
    client: Client,
    run: RunId,
    /// The turn that this process asked for. Without one the whole run is shown, and Ctrl-C only detaches.
    turn: Option<Turn>,
    approves_by_itself: bool,
    transcript: Transcript,
    /// Lines from the user, if there is one.
    typed: Option<mpsc::Receiver<String>>,
    /// The open request, and whether it has been put to the user.
    open: Option<(Box<Interaction>, bool)>,
    status: RunStatus,
    is_live: bool,
}

impl Watch {
    pub fn whole_run(client: Client, run: RunId) -> Self {
        Self {
            transcript: Transcript::new(run.clone()),
            client,
            run,
            turn: None,
            approves_by_itself: false,
            typed: terminal::is_interactive().then(typed_lines),
            open: None,
            status: RunStatus::Starting,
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
        let request = Subscribe { since: Some(Cursor::default()), run: Some(self.run.to_string()), tree: false };
        let mut follower = Follower::start(self.client.link(), request).await?;
        loop {
            tokio::select! {
                biased;
                _ = interrupts.recv() => {
                    self.transcript.end_line();
                    if self.turn.is_none() {
                        terminal::write(DIM, &format!("detached; the run goes on, and `lev cancel {}` ends it\n", self.run));
                        return Ok(ExitCode::from(INTERRUPTED));
                    }
                    tokio::select! {
                        cancelled = self.client.call(Cancel { run: self.run.to_string() }) => drop(cancelled?),
                        _ = interrupts.recv() => return Ok(ExitCode::from(INTERRUPTED)),
                    }
                }
                line = next_line(&mut self.typed) => self.take_line(line).await,
                update = follower.next() => {
                    if self.take_update(update?) {
                        return Ok(exit_code(self.status));
                    }
                    self.ask().await;
                }
            }
        }
    }

    /// Returns whether the watch is over.
    fn take_update(&mut self, update: Update) -> bool {
        let Update::Event(event, _) = update else {
            self.is_live = true;
            return self.turn.is_none() && self.status.is_finished();
        };
        let was_begun = self.turn.is_none_or(|turn| turn.has_begun());
        let ends = match &mut self.turn {
            Some(turn) => turn.ends_with(&event.kind),
            None => self.is_live && matches!(event.kind, EventKind::Completed { .. }),
        };
        if let EventKind::InteractionOpened { request } = &event.kind {
            self.open = Some((request.clone(), false));
        } else if let EventKind::InteractionSettled { .. } = event.kind {
            self.open = None;
        } else if let EventKind::StatusChanged { status, .. } = event.kind {
            self.status = status;
        }
        if was_begun || matches!(event.kind, EventKind::ToolCallProposed { .. }) {
            self.transcript.show(&event.kind);
        }
        ends
    }

    /// Puts the open request to the user, once the past is through and it is known to be still open.
    async fn ask(&mut self) {
        // A line that is only half typed is left in the terminal: cut short, its end might read as a yes.
        while let Some(line) = self.typed.as_mut().and_then(|typed| typed.try_recv().ok()) {
            self.take_line(Some(line)).await;
        }
        let Some((request, asked @ false)) = self.open.as_mut().filter(|_| self.is_live) else { return };
        *asked = true;
        let request = request.clone();
        self.transcript.end_line();
        request::show(&request);
        if self.typed.is_some() {
            terminal::write(DIM, &format!("  from another terminal: {}\n", request.respond_line()));
            return self.transcript.prompt(request::prompt(&request));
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

    async fn take_line(&mut self, line: Option<String>) {
        let Some(line) = line else {
            self.typed = None;
            return;
        };
        self.transcript.line_was_typed();
        let asked = self.open.clone().filter(|(_, asked)| *asked).map(|(request, _)| request);
        let answer = asked.as_ref().and_then(|request| request::read_answer(request, &line));
        if self.transcript.was_just_overtaken() && request::looks_like_an_approval(&line) {
            terminal::write(DIM, "  that request was already settled\n");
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
        if let Some(request) = asked {
            terminal::write(DIM, "  that is no answer to this request; a sentence goes to the agent afterwards\n");
            self.transcript.prompt(request::prompt(&request));
        }
    }

    async fn answer(&mut self, request: &Interaction, answer: Answer) {
        match self.client.call(Respond { key: None, request: request.id.to_string(), answer }).await {
            Ok(_) => self.open = None,
            Err(error) => terminal::report(&error),
        }
    }
}

fn typed_lines() -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel(16);
    std::thread::spawn(move || {
        let typed = std::io::BufRead::split(std::io::stdin().lock(), b'\n').map_while(Result::ok);
        typed.map(|line| String::from_utf8_lossy(&line).into_owned()).try_for_each(|line| sender.blocking_send(line))
    });
    lines
}

async fn next_line(typed: &mut Option<mpsc::Receiver<String>>) -> Option<String> {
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
    let mut code = ExitCode::SUCCESS;
    while !turns.is_empty() {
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
        let (run, Some(turn)) = (&event.run_id, turns.get_mut(&event.run_id)) else { continue };
        let ends = turn.ends_with(&event.kind);
        if let EventKind::InteractionOpened { request } = &event.kind {
            terminal::aside(&format!("{run} is waiting: {}\n  {}", request.prompt, request.respond_line()));
        } else if let EventKind::StatusChanged { status: RunStatus::Paused, waiting_on } = &event.kind {
            terminal::aside(&transcript::paused(run, waiting_on.as_ref()));
        } else if let EventKind::Notice { text } = &event.kind {
            terminal::aside(&format!("{run}: {text}"));
        } else if let (EventKind::Completed { status, error, .. }, true) = (&event.kind, ends) {
            turns.remove(run);
            if *status != RunStatus::Complete {
                terminal::aside(&format!("{run}: {}", error.as_deref().unwrap_or(status.as_str())));
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}
