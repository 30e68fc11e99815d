//! Undo.

use lev_protocol::{Error, Undo, Undone};

use super::Driver;

impl Driver {
    pub(super) async fn undo(&mut self, _request: Undo) -> Result<Undone, Error> {
        Err(Error::new(lev_protocol::ErrorCode::Internal, "not built yet"))
    }
}
