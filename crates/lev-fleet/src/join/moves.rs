//! Sends a parked tree to another machine, and takes one in.
//!
//! Invariant: the tree is queued again only after its daemon has let go of it for good, and after its events and its
//! files are where the next machine can get them.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use lev_protocol::faults::crash_after_step_if_asked;
use lev_protocol::{Arrival, Env, Error, ErrorCode, MoveIn, MoveOut, Request, RunId};

use super::machine::{Held, Machine, journal_head};
use crate::database::LONG_TIMEOUT;
use crate::seal::Place;
use crate::wrong_state;

fn file_error(path: &Path) -> impl FnOnce(std::io::Error) -> Error {
    move |error| Error::new(ErrorCode::Storage, format!("cannot use {}: {error}", path.display()))
}

impl Machine {
    /// Where a tree's history lies on its way between the daemon and the database.
    pub(super) fn journal_file(&self, id: &RunId) -> PathBuf {
        self.home.path().join(format!("{id}.journal"))
    }

    pub(super) async fn move_out(&self, id: &RunId, epoch: i32) -> Result<(), Error> {
        let Some(held) = self.held(id).await? else { return Ok(()) };
        let as_of = journal_head(self.daemon().link()).await?;
        // There is no way back once the daemon has let go, so a push must be known to work and to hold all.
        if !held.summary.waits_for_machine()
            && let Some(why) = self.push(id, None).await?.left_out
        {
            return Err(wrong_state(format!("cannot move run {id}: {why}")));
        }
        let file = self.journal_file(id);
        self.daemon().call(MoveOut { run: id.to_string(), file: file.clone(), as_of }).await?;
        crash_after_step_if_asked();
        self.flush().await?;
        self.push(id, None).await?;

        let history = tokio::fs::read(&file).await.map_err(file_error(&file))?;
        let place = Place::Journal { submission: id.as_str(), moves: held.moves + 1 };
        let sealed = self.database.key.seal_bytes(place, &history);
        drop(history);
        std::fs::remove_file(&file).map_err(file_error(&file))?;
        let sql = "SELECT lev.hand_over($1, $2, $3, $4)";
        self.database.query_within(LONG_TIMEOUT, sql, &[&self.session, &id.as_str(), &epoch, &sealed.0]).await?;
        crash_after_step_if_asked();
        tracing::info!("run {id} has left");
        Ok(())
    }

    /// Fetches a tree's history, and returns the request with which the daemon takes it up.
    pub(super) async fn move_in(
        &self,
        held: &Held,
        workdir: PathBuf,
        commit: String,
        env: Env,
    ) -> Result<Request, Error> {
        let id = &held.id;
        let sql = "SELECT * FROM lev.journal_of($1, $2)";
        let row = self.database.query_within(LONG_TIMEOUT, sql, &[&self.session, &id.as_str()]).await?.pop();
        let row = row.ok_or_else(|| wrong_state(format!("the database no longer has the history of run {id}")))?;
        let place = Place::Journal { submission: id.as_str(), moves: held.moves };
        let history = self.database.key.open_bytes(place, row.get(0))?;

        let file = self.journal_file(id);
        let mut options = std::fs::OpenOptions::new();
        options.write(true).create(true).truncate(true).mode(0o600);
        options.open(&file).and_then(|mut opened| opened.write_all(&history)).map_err(file_error(&file))?;
        let arrival = Arrival { machine: self.name.clone(), moves: held.moves.unsigned_abs() };
        Ok(MoveIn { file, arrival, workdir, commit, env }.into())
    }
}
