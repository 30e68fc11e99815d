//! Stores the user's answer about a project, and passes it on to the other runs that are asking the same.

use std::sync::Arc;

use lev_core::{TrustAnswer, TrustSubject};
use lev_protocol::{Answer, Error, Interaction, Scope, TrustRecord};
use lev_store::Journal;

use super::message::Command;
use super::world::World;

/// Stores answers, which are all yes or all no, and settles each open request that is about nothing else. `by` names
/// the client that gave them.
pub(crate) async fn remember(world: &Arc<World>, records: Vec<TrustRecord>, by: String) -> Result<(), Error> {
    let Some(is_trusted) = records.first().map(|record| record.trusted) else { return Ok(()) };
    let store = &world.services.store;
    store.remember_trust(&records).await?;
    let answer = if is_trusted {
        Answer::Approve { scope: Scope::Once }
    } else {
        Answer::Deny { feedback: None, scope: Scope::Once }
    };
    for request in store.read(move |journal| open_requests_about(journal, &records)).await? {
        let command = Command::Answer { key: None, request: request.id, answer: answer.clone(), by: by.clone() };
        let world = Arc::clone(world);
        // Not awaited: the caller may be a driver, and drivers do not wait for their siblings.
        tokio::spawn(async move { world.execute(&request.run_id, command).await });
    }
    Ok(())
}

/// Stores the answer that a person has just given in this run, unless it is stored already.
pub(super) async fn remember_answer(world: &Arc<World>, answer: TrustAnswer, by: String) -> Result<(), Error> {
    let as_record = |subject: &TrustSubject| TrustRecord {
        blueprint: subject.file.components().collect(),
        digest: subject.digest.clone(),
        trusted: answer.is_trusted,
        shown: String::new(),
    };
    let records: Vec<_> = answer.subject.files().map(as_record).collect();
    let stored = world.services.store.read(|journal| Ok(journal.trust_records()?)).await?;
    if records.iter().all(|record| stored.contains(record)) {
        return Ok(());
    }
    remember(world, records, by).await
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
