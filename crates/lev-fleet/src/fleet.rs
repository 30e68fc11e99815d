//! A fleet as those see it who give the orders.

mod ending;
mod landing;
pub(crate) mod machines;
mod prune;
mod queries;
pub(crate) mod runs;
mod submit;

use lev_protocol::{Error, ErrorCode, Home};

use crate::credentials::Credentials;
use crate::database::Database;

pub(crate) use queries::{EventScope, StoredEvent};

const CONNECTIONS: usize = 4;

/// A fleet's database, under the role that may read all of it and give orders.
pub struct Fleet {
    pub(crate) home: Home,
    pub(crate) database: Database,
    credentials: Credentials,
}

impl Fleet {
    /// It fails unless the database can be reached, and fits this lev and its key.
    pub async fn open(home: &Home) -> Result<Self, Error> {
        let credentials = Credentials::of_hub(home)?;
        let database = Database::new(credentials.clone(), CONNECTIONS)?;
        database.check().await?;
        Ok(Self { home: home.clone(), database, credentials })
    }
}

/// The refusal of something that cannot work across machines. `what` is the subject of "cannot work".
pub fn not_in_fleet(what: &str, why: &str) -> Error {
    Error::new(ErrorCode::NotInFleet, format!("{what} cannot work across a fleet: {why}"))
}
