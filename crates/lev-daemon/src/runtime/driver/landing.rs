//! Land.

use lev_protocol::{Error, Land, Landed};

use super::Driver;
use crate::runtime::message::Command;
use crate::services::worktree_locks::TurnStart;

impl Driver {
    /// Fails if the command would start a turn in a worktree that is being landed or is gone.
    pub(super) fn admit_turn(&self, command: &Command) -> Result<TurnStart, Error> {
        let run = &self.transaction.run;
        let brings_work = match command {
            Command::Message(message, _) => run.queued_under(message.key.as_deref(), &message.prompt)?.is_none(),
            other => matches!(other, Command::Compact { .. }),
        };
        if brings_work && run.is_between_turns() {
            return self.world.services.worktree_locks.admit(run);
        }
        Ok(TurnStart::default())
    }

    pub(super) async fn land(&mut self, _request: Land) -> Result<Landed, Error> {
        Err(Error::new(lev_protocol::ErrorCode::Internal, "not built yet"))
    }
}
