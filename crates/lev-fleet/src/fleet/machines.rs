//! Lets machines in, drains and removes them, and says how they are doing.

use lev_protocol::text::{counted, excerpt};
use lev_protocol::{Error, ErrorCode, RELEASE, check_name};
use postgres_protocol::password::scram_sha_256;
use serde::Serialize;

use super::Fleet;
use super::runs::storable;
use crate::address::Address;
use crate::credentials::Credentials;
use crate::random_id;

/// What `lev fleet status` shows.
#[derive(Serialize)]
pub struct FleetStatus {
    pub database: String,
    pub machines: Vec<MachineStatus>,
    pub queues: Vec<QueueStatus>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct MachineStatus {
    pub name: String,
    /// `invited`, `active` or `draining`.
    pub state: String,
    pub reachable: bool,
    pub pools: Vec<String>,
    pub capacity: i32,
    /// Its trees that have not ended.
    pub runs: usize,
    /// Its trees whose last turn has not been pushed.
    pub unpushed: i64,
    /// The age of the oldest event that it had not relayed when it was last heard from.
    pub lag_ms: i64,
    pub seen_secs_ago: Option<i64>,
    pub release: Option<String>,
    #[serde(skip)]
    has_reported: bool,
}

#[derive(Serialize)]
pub struct QueueStatus {
    pub pool: String,
    pub queued: i64,
    pub oldest_secs: i64,
    /// The machines that take its runs now.
    pub machines: usize,
}

impl MachineStatus {
    pub fn takes_runs_of(&self, pool: &str) -> bool {
        self.reachable && self.state == "active" && self.pools.iter().any(|own| own == pool)
    }

    fn warning(&self) -> Option<String> {
        let name = &self.name;
        if !self.has_reported {
            return Some(format!(
                "the database has been restored, and the runs that were queued then are held until {name} has \
                 reported; if it is gone, `lev fleet remove {name}` lets them go"
            ));
        }
        if !self.reachable && self.runs > 0 {
            let runs = counted(self.runs, "unfinished run");
            return Some(format!("{name} is out of reach, with {runs}; if it is gone for good, use `lev retry RUN`"));
        }
        let release = self.release.as_ref().filter(|release| *release != RELEASE)?;
        Some(format!("{name} has lev {}, and this is {RELEASE}", excerpt(release, 40)))
    }
}

impl Fleet {
    pub async fn status(&self) -> Result<FleetStatus, Error> {
        let sql = "SELECT *, extract(epoch FROM now() - seen_at)::bigint AS seen_secs_ago,
                       (SELECT count(*) FROM lev.submissions
                        WHERE machine = name AND submissions.state IN ('claimed', 'started')) AS runs,
                       (SELECT count(*) FROM lev.submissions WHERE machine = name AND turns > pushed_turns) AS unpushed
                   FROM lev.machine_states WHERE state <> 'removed' ORDER BY name";
        let mut machines = Vec::new();
        for row in self.database.query(sql, &[]).await? {
            machines.push(MachineStatus {
                name: row.get("name"),
                state: row.get("state"),
                reachable: row.get("is_reachable"),
                pools: row.get("pools"),
                capacity: row.get("capacity"),
                runs: row.get::<_, i64>("runs") as usize,
                unpushed: row.get("unpushed"),
                lag_ms: row.get("lag_ms"),
                seen_secs_ago: row.get("seen_secs_ago"),
                release: row.get("release"),
                has_reported: row.get("has_reported"),
            });
        }

        let sql = "SELECT pool, count(*) AS queued, extract(epoch FROM now() - min(queued_at))::bigint AS oldest_secs
                   FROM lev.submissions WHERE state = 'queued' GROUP BY pool ORDER BY pool";
        let mut queues = Vec::new();
        for row in self.database.query(sql, &[]).await? {
            let pool: String = row.get("pool");
            let takers = machines.iter().filter(|machine| machine.takes_runs_of(&pool)).count();
            queues.push(QueueStatus {
                queued: row.get("queued"),
                oldest_secs: row.get("oldest_secs"),
                machines: takers,
                pool,
            });
        }
        let warnings = machines.iter().filter_map(MachineStatus::warning).collect();
        Ok(FleetStatus { database: self.database.name().to_owned(), machines, queues, warnings })
    }

    /// Makes a role for a machine, and returns the text of its invitation.
    pub async fn invite(&self, machine: &str) -> Result<String, Error> {
        check_name("machine", machine)?;
        let password = random_id();
        let verifier = scram_sha_256(password.as_bytes());
        let user = self.database.one("SELECT lev.invite($1, $2)", &[&machine, &verifier]).await?.get(0);
        let database = Address { user, password, ..self.credentials.database.clone() };
        let fleet = self.home.fleet().unwrap_or_default().to_owned();
        Credentials { fleet, key: self.credentials.key.clone(), database }.text()
    }

    /// Has a machine take no new work and move its runs away, or take work again.
    pub async fn drain(&self, machine: &str, is_draining: bool) -> Result<(), Error> {
        self.require_machine(machine).await?;
        let state = if is_draining { "draining" } else { "active" };
        // The others wake too, because one that drains may now have somewhere to send its runs.
        let sql = "WITH changed AS (
                       UPDATE lev.machines SET state = $2 WHERE name = $1 AND state IN ('active', 'draining') RETURNING 1
                   )
                   SELECT pg_notify('lev_queue', '') FROM changed";
        if self.database.row(sql, &[&machine, &state]).await?.is_none() {
            return Err(Error::new(ErrorCode::WrongState, format!("{machine} has not joined yet")));
        }
        Ok(())
    }

    /// Takes a machine's role away. It fails while the machine has unfinished runs.
    pub async fn remove(&self, machine: &str) -> Result<(), Error> {
        self.require_machine(machine).await?;
        self.database.query("SELECT lev.remove($1)", &[&machine]).await.map(drop)
    }

    async fn require_machine(&self, name: &str) -> Result<(), Error> {
        let sql = "SELECT FROM lev.machines WHERE name = $1 AND state <> 'removed'";
        if self.database.row(sql, &[&storable(name)]).await?.is_none() {
            let error = Error::new(ErrorCode::NotFound, format!("the fleet has no machine `{}`", excerpt(name, 80)));
            return Err(error.with_hint("`lev fleet status` lists them"));
        }
        Ok(())
    }
}
