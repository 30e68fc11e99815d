//! Land.

use lev_protocol::{Error, Land, Landed};

use super::Driver;

impl Driver {
    pub(super) async fn land(&mut self, _request: Land) -> Result<Landed, Error> {
        Err(Error::new(lev_protocol::ErrorCode::Internal, "not built yet"))
    }
}
