//! Stores the user's answer about a project, and passes it on to the other runs that are asking the same.

use std::sync::Arc;

use lev_core::{TrustAnswer, TrustSubject};
use lev_protocol::{Answer, Error, Interaction, Scope, TrustRecord};
use lev_store::Journal;

use super::message::Command;
use super::world::World;

/// Stores an answer, and settles each open request about the same text. `by` names the client that gave it.
pub(crate) async fn remember(world: &Arc<World>, record: TrustRecord, by: String) -> Result<(), Error> {
    let store = &world.services.store;
    store.remember_trust(&record).await?;
    let answer = if record.trusted {
        Answer::Approve { scope: Scope::Once }
    } else {
        Answer::Deny { feedback: None, scope: Scope::Once }
    };
    for request in store.read(move |journal| open_requests_about(journal, &record)).await? {
        let command = Command::Answer { key: None, request: request.id, answer: answer.clone(), by: by.clone() };
        let world = Arc::clone(world);
        // Not awaited: the caller may be a driver, and drivers do not wait for their siblings.
        tokio::spawn(async move { world.execute(&request.run_id, command).await });
    }
    Ok(())
}

/// Stores the answer that a person has just given in this run, unless it is stored already.
pub(super) async fn remember_answer(world: &Arc<World>, answer: TrustAnswer, by: String) -> Result<(), Error> {
    let record = TrustRecord {
        blueprint: answer.subject.file.components().collect(),
        digest: answer.subject.digest,
        trusted: answer.is_trusted,
        shown: String::new(),
    };
    let blueprint = record.blueprint.clone();
    let stored = world.services.store.read(move |journal| Ok(journal.trust_record(&blueprint)?)).await?;
    if stored.as_ref() == Some(&record) {
        return Ok(());
    }
    remember(world, record, by).await
}

fn open_requests_about(journal: &Journal, record: &TrustRecord) -> Result<Vec<Interaction>, Error> {
    let mut found = Vec::new();
    let mut page = None;
    loop {
        let listed = journal.open_requests(page)?;
        found.extend(listed.items.into_iter().filter(|request| is_about(request, record)));
        page = listed.next_page;
        if page.is_none() {
            return Ok(found);
        }
    }
}

fn is_about(request: &Interaction, record: &TrustRecord) -> bool {
    TrustSubject::of(request).is_some_and(|subject| subject.file == record.blueprint && subject.digest == record.digest)
}
