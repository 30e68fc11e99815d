//! Follows a run and its descendants from a terminal or a script, and takes the user's answers.
//!
//! Invariant: a typed line answers only a request that was on the screen before it was typed.

mod keyboard;
mod parking;
mod printer;
mod quiet;
pub mod request;
mod subscription;

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lev_client::transcript::{Ending, ToolCall, Transcript, TranscriptUpdate};
use lev_client::{AwaitedTurn, Client, Update};
use lev_protocol::text::excerpt;
use lev_protocol::{
    Answer, Cancel, Env, Error, ErrorCode, Interaction, InteractionKind, Message, Respond, RunId, RunStatus, Scope,
    WaitReason, WorldEvent,
};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::terminal::{self, BOLD, DIM, INTERRUPTED, progress};
use keyboard::{Keyboard, TypedLine};
use parking::{PARKED, Parking};
pub use parking::{Parked, ParkedRow};
use printer::Printer;
pub use quiet::{AwaitedTree, QuietWait};
pub use subscription::Subscription;

/// For this long after a request is settled elsewhere, a typed answer may have been meant for it.
const REACTION_TIME: Duration = Duration::from_secs(2);

/// Starts to listen for Ctrl-C, which from then on no longer ends the process.
pub fn interrupts() -> Result<Signal, Error> {
    signal(SignalKind::interrupt())
        .map_err(|error| Error::new(ErrorCode::Internal, format!("cannot listen for Ctrl-C: {error}")))
}

/// Prints one run tree as it works, and puts its requests to the user.
pub struct Watch {
    client: Client,
    run: RunId,
    /// The turn that this process asked for. Without one the whole run is shown, and Ctrl-C only detaches.
    turn: Option<AwaitedTurn>,
    approves_by_itself: bool,
    /// What the tree needs a person for. It is kept only if that is to end the watch.
    parking: Option<Parking>,
    transcript: Transcript,
    printer: Printer,
    /// It is absent when no person can answer here.
    keyboard: Option<Keyboard>,
    /// The tree's open requests that have not been shown, oldest first.
    unshown: VecDeque<Arc<Interaction>>,
    /// The request that a typed line answers.
    asked: Option<Arc<Interaction>>,
    /// When the request on the screen was last settled elsewhere.
    settled_elsewhere_at: Option<Instant>,
    is_caught_up: bool,
}

impl Watch {
    pub fn whole_run(client: Client, run: RunId) -> Self {
        Self {
            transcript: Transcript::new(run.clone()),
            printer: Printer::default(),
            client,
            run,
            turn: None,
            approves_by_itself: false,
            parking: None,
            keyboard: None,
            unshown: VecDeque::new(),
            asked: None,
            settled_elsewhere_at: None,
            is_caught_up: false,
        }
    }

    pub fn turn(client: Client, run: RunId, turn: AwaitedTurn) -> Self {
        Self { turn: Some(turn), ..Self::whole_run(client, run) }
    }

    /// Makes the watch answer in the user's place when no one is at a terminal, as the demo needs.
    pub fn approving_by_itself(self) -> Self {
        Self { approves_by_itself: !terminal::is_interactive(), ..self }
    }

    /// Whether to ask nothing, even on a terminal, and to end when the tree needs a person.
    pub fn exiting_on_park(self, exits_on_park: bool) -> Self {
        let parking = if exits_on_park { Some(Parking::default()) } else { None };
        Self { parking, ..self }
    }

    pub async fn run(mut self, mut interrupts: Signal) -> Result<ExitCode, Error> {
        if terminal::is_interactive() && self.parking.is_none() {
            self.keyboard = Some(Keyboard::listen());
        }
        let mut events = Subscription::to_tree(self.client.link(), &self.run).await?;
        loop {
            tokio::select! {
                biased;
                _ = interrupts.recv() => {
                    if self.take_interrupt(&mut interrupts).await?.is_break() {
                        return Ok(ExitCode::from(INTERRUPTED));
                    }
                }
                line = next_line(&mut self.keyboard) => match line {
                    Some(line) => self.take_line(line).await,
                    None => {
                        self.keyboard = None;
                        self.asked = None;
                    }
                },
                update = events.next() => {
                    if self.take_update(update?).is_break() {
                        return Ok(self.exit_code());
                    }
                }
            }
            self.ask().await;
            if let Some(parking) = &self.parking
                && parking.is_parked()
                && events.confirm_current().await?
            {
                self.printer.end_line();
                for parked in parking.reasons(&self.run) {
                    parked.report();
                }
                return Ok(ExitCode::from(PARKED));
            }
            progress::wait_below_for(self.awaited().as_deref());
        }
    }

    /// Detaches from a whole run, or cancels the turn. It breaks if the process is to leave at once.
    async fn take_interrupt(&mut self, interrupts: &mut Signal) -> Result<ControlFlow<()>, Error> {
        self.printer.end_line();
        let run = &self.run;
        if self.turn.is_none() {
            terminal::write(
                DIM,
                &terminal::for_fleet(&format!("detached; the run goes on, and `lev cancel {run}` ends it\n")),
            );
            return Ok(ControlFlow::Break(()));
        }
        progress::wait_below_for(Some("cancelling; Ctrl-C again leaves at once"));
        tokio::select! {
            cancelled = self.client.call(Cancel { run: run.to_string() }) => {
                cancelled?;
                Ok(ControlFlow::Continue(()))
            }
            _ = interrupts.recv() => Ok(ControlFlow::Break(())),
        }
    }

    fn exit_code(&self) -> ExitCode {
        let is_at_step_limit = self.transcript.last_ending().is_some_and(Ending::is_at_step_limit);
        if self.transcript.status() == RunStatus::Complete && !is_at_step_limit {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        }
    }

    /// What came before this process's own turn is not printed.
    fn is_printing(&self) -> bool {
        self.turn.is_none_or(|turn| turn.has_begun())
    }

    /// What the run is waiting for, unless that is a person.
    fn awaited(&self) -> Option<String> {
        if !self.is_printing() || self.asked.is_some() || !self.unshown.is_empty() {
            return None;
        }
        let reason = self.transcript.waiting_on().map(|waiting| waiting.reason);
        if matches!(reason, Some(WaitReason::Children | WaitReason::FanOutWorkers)) {
            return Some("waiting for its children".into());
        }
        if reason == Some(WaitReason::Machine) {
            return Some("waiting for a machine".into());
        }
        if self.transcript.status() != RunStatus::Running {
            return None;
        }
        if self.transcript.is_checking() {
            return Some("running the check".into());
        }
        match self.transcript.running_call().and_then(ToolCall::title) {
            Some(title) => Some(format!("running {title}")),
            None => Some("waiting for the model".into()),
        }
    }

    /// Whether the watch of a whole run is over. A run that has finished may still have a child that asks.
    fn has_nothing_left(&self) -> bool {
        self.is_caught_up && self.turn.is_none() && self.transcript.status().is_finished() && self.unshown.is_empty()
    }

    /// It breaks when the watch is over.
    fn take_update(&mut self, update: Update) -> ControlFlow<()> {
        let is_over = match update {
            Update::Event(event, _) => self.take_event(*event),
            Update::CaughtUp(_) => {
                self.is_caught_up = true;
                self.has_nothing_left()
            }
        };
        if is_over { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// Returns whether the watch is over.
    fn take_event(&mut self, event: WorldEvent) -> bool {
        let is_printing = self.is_printing();
        // Streamed pieces would keep breaking up a prompt, and a committed event states them in full.
        if event.cursor.is_none() && (self.asked.is_some() || !is_printing) {
            return false;
        }

        if let Some(parking) = &mut self.parking {
            parking.apply(&event);
        }
        let mut is_over = match &mut self.turn {
            Some(turn) => event.run_id == self.run && turn.ends_with(&event.kind),
            None => false,
        };
        for update in self.transcript.apply(event) {
            if is_printing {
                self.printer.print(&self.transcript, &update);
            }
            if let TranscriptUpdate::RequestOpened(request) = update {
                // The client that declared a tool answers its calls.
                if request.kind != InteractionKind::ClientTool {
                    self.unshown.push_back(request);
                }
            } else if let TranscriptUpdate::RequestSettled { request, .. } = update {
                self.forget(&request);
                is_over |= self.has_nothing_left();
            } else if let TranscriptUpdate::TurnEnded(_) = update {
                is_over |= self.turn.is_none() && self.is_caught_up;
            }
        }
        is_over
    }

    fn forget(&mut self, settled: &Interaction) {
        self.unshown.retain(|request| request.id != settled.id);
        if self.asked.take_if(|request| request.id == settled.id).is_some() {
            self.settled_elsewhere_at = Some(Instant::now());
        }
    }

    /// Shows open requests once the past is through: one at a time to a person, else all of them.
    async fn ask(&mut self) {
        // A line that is only half typed is left in the terminal: cut short, its end might read as a yes.
        while let Some(line) = self.keyboard.as_mut().and_then(Keyboard::waiting_line) {
            self.take_line(line).await;
        }

        if let Some(request) = &self.asked
            && !self.printer.shows_prompt()
        {
            // Other lines have come in between, and the answer must not seem to be about them.
            let from = match self.transcript.child_name(&request.run_id) {
                Some(child) => format!(" from {child}"),
                None => String::new(),
            };
            self.printer.line(DIM, &format!("  still open{from}: {}", excerpt(&request.prompt, 100)));
            self.printer.prompt(&request::prompt(request));
        }

        while self.is_caught_up
            && self.asked.is_none()
            && let Some(request) = self.unshown.pop_front()
        {
            self.show_request(request).await;
        }
    }

    async fn show_request(&mut self, request: Arc<Interaction>) {
        self.printer.end_line();
        if let Some(child) = self.transcript.child_name(&request.run_id) {
            self.printer.line(BOLD, &format!("◆ {child} asks"));
        }
        request::show(&request);
        self.printer.request_was_shown(&request);

        if self.keyboard.is_some() {
            terminal::write(DIM, &format!("  from another terminal: {}\n", terminal::command(&request.respond_line())));
            self.printer.prompt(&request::prompt(&request));
            self.asked = Some(request);
            return;
        }
        terminal::line(&format!("  {}", terminal::command(&request.respond_line())));
        if self.approves_by_itself {
            terminal::write(BOLD, "  There is no terminal to ask, so the demo answers this itself.\n");
            self.answer(&request, unattended_answer(&request)).await;
        }
    }

    async fn take_line(&mut self, line: TypedLine) {
        self.printer.line_was_typed();
        let asked = self.asked.clone();
        let answer = asked.as_ref().and_then(|request| request::read_answer(request, &line.text));

        let is_late = self.settled_elsewhere_at.take().is_some_and(|at| at.elapsed() < REACTION_TIME);
        if is_late && (answer.is_some() || request::looks_like_an_approval(&line.text)) {
            terminal::write(DIM, "  that request was already settled\n");
            return;
        }

        let Some(request) = asked else {
            if !line.text.trim().is_empty() {
                self.send_message(line.text).await;
            }
            return;
        };
        if request.kind == InteractionKind::EditText
            && let Some(pause) = line.pause
        {
            let edited = request::answer_in_editor(&request);
            drop(pause);
            match edited {
                Ok(answer) => self.answer(&request, answer).await,
                Err(error) => terminal::report(&error),
            }
        } else if let Some(answer) = answer {
            self.answer(&request, answer).await;
        } else {
            let is_sentence = line.text.trim().contains(' ');
            if is_sentence {
                self.send_message(line.text).await;
            }
            terminal::write(DIM, "  that is no answer to this request; a sentence goes to the agent afterwards\n");
        }
    }

    async fn send_message(&mut self, text: String) {
        let message = Message { run: self.run.to_string(), text, env: Env::capture(), ..Message::default() };
        match self.client.call(message).await {
            // The message may have just missed the turn, and then it starts the next.
            Ok(queued) => self.turn = self.turn.map(|turn| turn.extended_to(queued.message)),
            Err(error) => terminal::report(&error),
        }
    }

    async fn answer(&mut self, request: &Interaction, answer: Answer) {
        match self.client.call(Respond { key: None, request: request.id.to_string(), answer }).await {
            Ok(_) => self.asked = None,
            Err(error) => terminal::report(&error),
        }
    }
}

/// The demo approves what stays inside its project, and nothing else.
fn unattended_answer(request: &Interaction) -> Answer {
    if request.kind == InteractionKind::ToolApproval && request.outside.is_empty() {
        return Answer::Approve { scope: Scope::Once };
    }
    let feedback = "no one is here; stay in the project and decide for yourself";
    Answer::Deny { feedback: Some(feedback.into()), scope: Scope::Once }
}

/// It never completes when there is no keyboard.
async fn next_line(keyboard: &mut Option<Keyboard>) -> Option<TypedLine> {
    match keyboard {
        Some(keyboard) => keyboard.next_line().await,
        None => std::future::pending().await,
    }
}
