//! Puts the open requests, and then the runs that lev has paused, to a person one after another.
//!
//! Invariant: a line answers only the request that was on the screen for all the time that it was being typed.

use std::collections::HashSet;

use lev_client::transcript::{ForcedPause, outcome_of};
use lev_client::{Client, Follower, Update};
use lev_protocol::text::{counted, excerpt};
use lev_protocol::{
    Error, ErrorCode, EventKind, Get, Interaction, InteractionKind, Respond, RunId, RunStatus, Settlement, Subscribe,
};

use super::inbox::Inbox;
use super::pauses;
use crate::terminal::{self, DIM, NOTABLE, question};
use crate::watch::request;

const WAYS_OUT: &str = "Enter alone skips a request, and q quits";

#[derive(PartialEq)]
enum Next {
    Continue,
    Quit,
}

/// What came of asking for a line.
enum Reply {
    Line(String),
    /// The person has skipped or quit, or someone else has settled the matter.
    None(Next),
}

pub async fn main(client: &mut Client) -> Result<(), Error> {
    let mut events = Follower::start(client.link(), Subscribe::default()).await?;
    let mut seen_requests = HashSet::new();
    let mut seen_pauses = HashSet::new();
    let mut next = Next::Continue;
    loop {
        // Asked for anew each time, since requests come and go while a person reads.
        let inbox = Inbox::read(client).await?;
        // The client that declared a tool answers its calls.
        let is_ahead = |it: &&Interaction| it.kind != InteractionKind::ClientTool && !seen_requests.contains(&it.id);
        let requests: Vec<_> = inbox.requests.iter().filter(is_ahead).collect();
        let pauses: Vec<_> = inbox.pauses.iter().filter(|it| !seen_pauses.contains(&it.run)).collect();
        let seen = seen_requests.len() + seen_pauses.len();
        let ahead = requests.len() + pauses.len();
        if next == Next::Quit || ahead == 0 {
            terminal::line(&farewell(&inbox, seen));
            return Ok(());
        }

        if seen == 0 {
            terminal::write(DIM, &format!("{WAYS_OUT}.\n\n"));
        }
        let place = format!("[{}/{}]", seen + 1, seen + ahead);
        if let Some(request) = requests.first() {
            seen_requests.insert(request.id.clone());
            introduce(client, &place, &request.run_id).await?;
            request::show(request);
            next = ask(client, &mut events, request).await?;
        } else {
            seen_pauses.insert(pauses[0].run.clone());
            introduce(client, &place, &pauses[0].run).await?;
            pauses::show(pauses[0]);
            next = ask_to_resume(client, pauses[0]).await?;
        }
        terminal::line("");
    }
}

/// The last line, which says what is left.
fn farewell(inbox: &Inbox, seen: usize) -> String {
    let mut left = Vec::new();
    if !inbox.requests.is_empty() {
        left.push(format!("{} still open", counted(inbox.requests.len(), "request")));
    }
    if !inbox.pauses.is_empty() {
        left.push(format!("{} still paused", counted(inbox.pauses.len(), "run")));
    }
    if !left.is_empty() {
        format!("{}; `lev respond --list` shows what waits", left.join(", "))
    } else if seen == 0 {
        "nothing is waiting for you".into()
    } else {
        "nothing else is waiting for you".into()
    }
}

async fn introduce(client: &mut Client, place: &str, run: &RunId) -> Result<(), Error> {
    let run = client.call(Get { run: run.to_string() }).await?.summary;
    let parent = run.parent_run_id.map(|parent| format!(", below {parent}")).unwrap_or_default();
    let title = excerpt(run.title.as_deref().unwrap_or_default(), 60);
    terminal::write(DIM, &format!("{place} run {}{parent}: {title}\n", run.run_id));
    Ok(())
}

/// Asks for one line. `elsewhere` completes, with words on how, if someone else settles the matter first.
async fn read_reply(
    prompt: &str,
    respond_line: &str,
    elsewhere: impl Future<Output = Result<String, Error>>,
) -> Result<Reply, Error> {
    question::forget_typed();
    let mut typed = std::pin::pin!(question::ask(prompt));
    let line = tokio::select! {
        biased;
        line = &mut typed => line,
        how = elsewhere => {
            terminal::line("");
            // The line that is under way was meant for this request, so it must end before the next appears.
            terminal::write(NOTABLE, &format!("  meanwhile {}; press Enter to go on ", how?));
            let has_quit = typed.await.is_none_or(|line| is_quit(&line));
            return Ok(Reply::None(if has_quit { Next::Quit } else { Next::Continue }));
        }
    };
    let Some(line) = line.filter(|line| !is_quit(line)) else { return Ok(Reply::None(Next::Quit)) };
    if line.is_empty() {
        terminal::write(DIM, &format!("  skipped; later: {}\n", terminal::command(respond_line)));
        return Ok(Reply::None(Next::Continue));
    }
    Ok(Reply::Line(line))
}

/// Asks until the run is resumed or skipped, here or elsewhere.
async fn ask_to_resume(client: &mut Client, pause: &ForcedPause) -> Result<Next, Error> {
    // A subscription of its own holds none of the changes that led up to this pause.
    let from_now = Subscribe { run: Some(pause.run.to_string()), ..Subscribe::default() };
    let mut events = Follower::start(client.link(), from_now).await?;
    loop {
        let line = match read_reply(pauses::prompt(pause), &pause.respond_line(), unpaused(&mut events)).await? {
            Reply::Line(line) => line,
            Reply::None(next) => return Ok(next),
        };
        let Ok(budget) = pauses::read_answer(pause, &line).inspect_err(terminal::report) else { continue };
        match pauses::resume(client, pause.run.to_string(), budget).await {
            Ok(_) => terminal::write(DIM, "  resumed\n"),
            Err(error) if matches!(error.code, ErrorCode::WrongState | ErrorCode::NotFound) => {
                terminal::write(NOTABLE, &format!("  {error}\n"));
            }
            Err(error) if matches!(error.code, ErrorCode::OverBudget | ErrorCode::BadArgument) => {
                terminal::report(&error);
                continue;
            }
            Err(error) => return Err(error),
        }
        return Ok(Next::Continue);
    }
}

/// Asks until the request is answered or skipped, here or elsewhere.
async fn ask(client: &mut Client, events: &mut Follower, open: &Interaction) -> Result<Next, Error> {
    let prompt = request::prompt(open);
    loop {
        let line = match read_reply(&prompt, &open.respond_line(), settled(events, open)).await? {
            Reply::Line(line) => line,
            Reply::None(next) => return Ok(next),
        };
        let answer = if open.kind == InteractionKind::EditText && request::asks_for_editor(&line) {
            request::answer_in_editor(open)
        } else if let Some(answer) = request::read_answer(open, &line) {
            Ok(answer)
        } else {
            terminal::write(DIM, &format!("  that is no answer to this request; {WAYS_OUT}\n"));
            continue;
        };
        let Ok(answer) = answer.inspect_err(terminal::report) else { continue };
        match client.call(Respond { key: None, request: open.id.to_string(), answer: answer.clone() }).await {
            Ok(_) => {
                let outcome = outcome_of(open, &Settlement::Answered { answer, by: "you".into() });
                terminal::write(DIM, &format!("  {}\n", outcome.replace('\n', "\n  ")));
            }
            Err(error) if matches!(error.code, ErrorCode::AlreadyAnswered | ErrorCode::NotFound) => {
                terminal::write(NOTABLE, &format!("  {error}\n"))
            }
            Err(error) if error.code == ErrorCode::BadArgument => {
                terminal::report(&error);
                continue;
            }
            Err(error) => return Err(error),
        }
        return Ok(Next::Continue);
    }
}

fn is_quit(line: &str) -> bool {
    line.eq_ignore_ascii_case("q")
}

/// Completes when someone else settles the request.
async fn settled(events: &mut Follower, open: &Interaction) -> Result<String, Error> {
    loop {
        if let Update::Event(event, _) = events.next().await?
            && let EventKind::InteractionSettled { request_id, settlement, .. } = event.kind
            && request_id == open.id
        {
            return Ok(settlement.to_string());
        }
    }
}

/// Completes when someone else ends the pause of the run that `events` follows.
async fn unpaused(events: &mut Follower) -> Result<String, Error> {
    loop {
        if let Update::Event(event, _) = events.next().await?
            && let EventKind::StatusChanged { status, .. } = event.kind
            && status != RunStatus::Paused
        {
            return Ok(if status.is_finished() { status.to_string() } else { "resumed".into() });
        }
    }
}
