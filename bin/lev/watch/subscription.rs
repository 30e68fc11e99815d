//! A subscription that can tell whether its reader has seen all that the daemon has stored.

use lev_client::{Follower, Link, Update};
use lev_protocol::{Cursor, Error, ErrorCode, RunId, Subscribe};

/// How the updates that have been read stand to the journal.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    /// The past is being delivered, and [`Update::CaughtUp`] will follow.
    CatchingUp,
    /// The last update was [`Update::CaughtUp`].
    Current,
    /// Events come as they happen, and more may be on their way.
    Live,
}

pub struct Subscription {
    link: Link,
    /// The request that goes on after the last update that was read.
    request: Subscribe,
    follower: Follower,
    position: Position,
}

impl Subscription {
    /// Follows a run and its descendants from their first event.
    pub async fn to_tree(link: &Link, run: &RunId) -> Result<Self, Error> {
        Self::start(link, Subscribe { since: Some(Cursor::default()), run: Some(run.to_string()), tree: true }).await
    }

    /// Follows every run from now on.
    pub async fn to_all(link: &Link) -> Result<Self, Error> {
        Self::start(link, Subscribe::default()).await
    }

    async fn start(link: &Link, request: Subscribe) -> Result<Self, Error> {
        let follower = Follower::start(link, request.clone()).await?;
        Ok(Self { link: link.clone(), request, follower, position: Position::CatchingUp })
    }

    /// The next update. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Update, Error> {
        let update = self.follower.next().await?;
        match &update {
            Update::CaughtUp(cursor) => {
                self.request.since = Some(cursor.clone());
                self.position = Position::Current;
            }
            Update::Event(event, _) => {
                if event.cursor.is_some() {
                    self.request.since.clone_from(&event.cursor);
                }
                if self.position == Position::Current {
                    self.position = Position::Live;
                }
            }
        }
        Ok(update)
    }

    /// Whether what has been read is the present state. If that is not known, a later update will make it so.
    ///
    /// One live event proves nothing, because the next may undo it, as when a request is settled at once.
    pub async fn confirm_current(&mut self) -> Result<bool, Error> {
        if self.position == Position::Live {
            match Follower::start(&self.link, self.request.clone()).await {
                Ok(follower) => self.follower = follower,
                // The old follower catches up when it has reached the next daemon.
                Err(error) if error.code == ErrorCode::NoDaemon => {}
                Err(error) => return Err(error),
            }
            self.position = Position::CatchingUp;
        }
        Ok(self.position == Position::Current)
    }
}
