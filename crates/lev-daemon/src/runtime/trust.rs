//! Stores the user's answer about a project, and passes it on to the other runs that are asking the same.

use lev_core::{TrustAnswer, TrustSubject};
use lev_protocol::{Answer, Error, Interaction, RunId, Scope, TrustRecord};
use lev_store::{Journal, Store};

use super::message::Command;

/// Stores answers, which are all yes or all no, and settles each open request that is about nothing else. `by` names
/// the client that gave them, and `send` passes a command to a run.
pub(crate) async fn remember(
    store: &Store,
    records: Vec<TrustRecord>,
    by: String,
    send: impl Fn(RunId, Command),
) -> Result<(), Error> {
    let Some(is_trusted) = records.first().map(|record| record.trusted) else { return Ok(()) };
    store.remember_trust(&records).await?;
    let answer = if is_trusted {
        Answer::Approve { scope: Scope::Once }
    } else {
        Answer::Deny { feedback: None, scope: Scope::Once }
    };
    for request in store.read(move |journal| open_requests_about(journal, &records)).await? {
        let command = Command::Answer { key: None, request: request.id, answer: answer.clone(), by: by.clone() };
        send(request.run_id, command);
    }
    Ok(())
}

/// Stores the answer that a person has just given in this run, unless it is stored already.
pub(super) async fn remember_answer(
    store: &Store,
    answer: TrustAnswer,
    by: String,
    send: impl Fn(RunId, Command),
) -> Result<(), Error> {
    let as_record = |subject: &TrustSubject| TrustRecord {
        blueprint: subject.file.components().collect(),
        digest: subject.digest.clone(),
        trusted: answer.is_trusted,
        shown: String::new(),
    };
    let records: Vec<_> = answer.subject.files().map(as_record).collect();
    let stored = store.read(|journal| Ok(journal.trust_records()?)).await?;
    if records.iter().all(|record| stored.contains(record)) {
        return Ok(());
    }
    remember(store, records, by, send).await
}

fn open_requests_about(journal: &Journal, records: &[TrustRecord]) -> Result<Vec<Interaction>, Error> {
    let mut found = Vec::new();
    let mut page = None;
    loop {
        let listed = journal.open_requests(page)?;
        found.extend(listed.items.into_iter().filter(|request| is_about(request, records)));
        page = listed.next_page;
        if page.is_none() {
            return Ok(found);
        }
    }
}

fn is_about(request: &Interaction, records: &[TrustRecord]) -> bool {
    let has_record =
        |it: &TrustSubject| records.iter().any(|record| it.file == record.blueprint && it.digest == record.digest);
    TrustSubject::of(request).is_some_and(|subject| subject.files().all(has_record))
}
