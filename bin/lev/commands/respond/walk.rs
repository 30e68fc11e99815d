//! Puts the open requests to a person, one after another.
//!
//! Invariant: a line answers only the request that was on the screen for all the time that it was being typed.

use std::collections::HashSet;

use lev_client::{Client, Follower, Update};
use lev_protocol::text::{counted, excerpt};
use lev_protocol::{Error, ErrorCode, EventKind, Get, Interaction, InteractionKind, Respond, Settlement, Subscribe};

use crate::terminal::{self, DIM, NOTABLE, question};
use crate::watch::request;

const WAYS_OUT: &str = "Enter alone skips a request, and q quits";

#[derive(PartialEq)]
enum Next {
    Continue,
    Quit,
}

pub async fn main(client: &mut Client) -> Result<(), Error> {
    let mut events = Follower::start(client.link(), Subscribe::default()).await?;
    let mut seen = HashSet::new();
    let mut next = Next::Continue;
    loop {
        // Asked for anew each time, since requests come and go while a person reads.
        let open = client.open_requests().await?;
        // The client that declared a tool answers its calls.
        let ahead: Vec<_> =
            open.iter().filter(|it| it.kind != InteractionKind::ClientTool && !seen.contains(&it.id)).collect();
        if next == Next::Quit || ahead.is_empty() {
            terminal::line(&match open.len() {
                0 if seen.is_empty() => "nothing is waiting for you".into(),
                0 => "nothing else is waiting for you".into(),
                count => format!("{} still open; `lev respond --list` shows what waits", counted(count, "request")),
            });
            return Ok(());
        }

        let request = ahead[0];
        if seen.is_empty() {
            terminal::write(DIM, &format!("{WAYS_OUT}.\n\n"));
        }
        seen.insert(request.id.clone());
        let run = client.call(Get { run: request.run_id.to_string() }).await?.summary;
        let parent = run.parent_run_id.map(|parent| format!(", below {parent}")).unwrap_or_default();
        let title = excerpt(run.title.as_deref().unwrap_or_default(), 60);
        let place = seen.len();
        let total = place + ahead.len() - 1;
        terminal::write(DIM, &format!("[{place}/{total}] run {}{parent}: {title}\n", run.run_id));
        request::show(request);
        next = ask(client, &mut events, request).await?;
        terminal::line("");
    }
}

/// Asks until the request is answered or skipped, here or elsewhere.
async fn ask(client: &mut Client, events: &mut Follower, open: &Interaction) -> Result<Next, Error> {
    let prompt = request::prompt(open);
    loop {
        question::forget_typed();
        let mut typed = std::pin::pin!(question::ask(&prompt));
        let line = tokio::select! {
            biased;
            line = &mut typed => line,
            settlement = settled(events, open) => {
                terminal::line("");
                // The line that is under way was meant for this request, so it must end before the next appears.
                terminal::write(NOTABLE, &format!("  meanwhile {}; press Enter to go on ", settlement?));
                return Ok(if typed.await.is_none_or(|line| is_quit(&line)) { Next::Quit } else { Next::Continue });
            }
        };
        let Some(line) = line.filter(|line| !is_quit(line)) else { return Ok(Next::Quit) };
        if line.is_empty() {
            terminal::write(DIM, &format!("  skipped; later: {}\n", open.respond_line()));
            return Ok(Next::Continue);
        }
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
            Ok(_) => terminal::write(DIM, &format!("  {}\n", Settlement::Answered { answer, by: "you".into() })),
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
async fn settled(events: &mut Follower, open: &Interaction) -> Result<Settlement, Error> {
    loop {
        if let Update::Event(event, _) = events.next().await?
            && let EventKind::InteractionSettled { request_id, settlement, .. } = event.kind
            && request_id == open.id
        {
            return Ok(settlement);
        }
    }
}
