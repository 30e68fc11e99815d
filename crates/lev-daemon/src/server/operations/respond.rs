//! The request that answers an approval or a question.
//!
//! Invariant: the first answer wins. A resend of it succeeds, and any other is told who won.

use std::sync::Arc;

use chrono::TimeZone;
use lev_core::Event;
use lev_protocol::{
    Answer, Answered, Error, ErrorCode, RequestId, Respond, RunStatus, Scope, Settlement, check_key, only_match,
};
use lev_store::{Journal, RequestRecord, Store};

use crate::execute::rules;
use crate::runtime::message::Command;
use crate::runtime::world::World;
use crate::services::Services;
use crate::services::requester::Requester;

const LIST_HINT: &str = "`lev respond` lists the requests that are open";

/// `client` is recorded as the one who answered.
pub(crate) async fn respond(
    world: &Arc<World>,
    requester: &Requester,
    client: &str,
    request: Respond,
) -> Result<Answered, Error> {
    requester.require_user("answer requests")?;
    let Respond { key, request: typed, answer } = request;
    check_key(key.as_deref())?;
    let store = &world.services.store;
    let find = move |journal: &Journal| only_match("request", &typed, journal.requests_matching(&typed)?, LIST_HINT);
    let request_id = store.read(find).await?;

    let mut record = read_record(store, &request_id).await?;
    if record.settled.is_none() {
        let command = Command::Answer {
            key: key.clone(),
            request: request_id.clone(),
            answer: answer.clone(),
            by: client.into(),
        };
        match world.execute(&record.run, command).await {
            Ok(_) => {}
            // Another answer has come in between.
            Err(error) if error.code == ErrorCode::AlreadyAnswered => {
                record = read_record(store, &request_id).await?;
                if record.settled.is_none() {
                    return Err(error);
                }
            }
            Err(error) => return Err(error),
        }
    }
    if record.settled.is_some() {
        judge_late_answer(&request_id, &record, key.as_deref(), &answer)?;
    }

    if answer == (Answer::Approve { scope: Scope::Always }) {
        confirm_saved(&world.services, &request_id).await?;
    }

    // An answer at a checkpoint can stop the run. A resend sees to its children too, in case a crash came in between.
    let run = record.run.clone();
    let summary = store.read(move |journal| Ok(journal.summary(&run)?)).await?;
    if summary.is_some_and(|summary| summary.status == RunStatus::Cancelled) {
        world.execute_on_tree(&record.run, Command::Cancel).await?;
    }
    Ok(Answered { request_id, run_id: record.run })
}

/// The run has saved the grants, unless the disk has failed or a crash came in between. The client must know which.
async fn confirm_saved(services: &Services, request: &RequestId) -> Result<(), Error> {
    let id = request.clone();
    let opened = services.store.read(move |journal| Ok(journal.opened_request(&id)?)).await?;
    let Some(request) = opened.filter(|request| request.host().is_none()) else { return Ok(()) };
    let run = services.runs.load(&request.run_id).await?;
    let saved = rules::save_grants(services, &run, request.grants).await;
    saved.map_err(|error| Error {
        message: format!("the call is approved, but only this once: {}", error.message),
        ..error
    })
}

async fn read_record(store: &Store, request: &RequestId) -> Result<RequestRecord, Error> {
    let request = request.clone();
    let missing = Error::new(ErrorCode::NotFound, format!("no request has the id `{request}`"));
    store.read(move |journal| journal.request(&request)?.ok_or(missing)).await
}

/// A resend of the winning answer succeeds. Any other learns who won.
fn judge_late_answer(
    request: &RequestId,
    record: &RequestRecord,
    key: Option<&str>,
    answer: &Answer,
) -> Result<(), Error> {
    let Some((at_ms, Event::RequestSettled { settlement, key: winning_key, .. })) = &record.settled else {
        return Err(Error::new(ErrorCode::AlreadyAnswered, format!("request {request} is no longer open")));
    };
    if key.is_some() && key == winning_key.as_deref() {
        return match settlement {
            Settlement::Answered { answer: given, .. } if given == answer => Ok(()),
            Settlement::Answered { .. } | Settlement::Expired | Settlement::Cancelled => {
                Err(Error::new(ErrorCode::KeyReused, "this key was already used for a different answer"))
            }
        };
    }
    let time = chrono::Local.timestamp_millis_opt(*at_ms).earliest().unwrap_or_default().format("%F %T");
    let message =
        format!("cannot answer request {request} of run {}: it was already {settlement} at {time}", record.run);
    Err(Error::new(ErrorCode::AlreadyAnswered, message).with_hint(LIST_HINT))
}
