//! `lev fleet init`: makes a fleet's tables, roles and key, or brings them up to this release.
//!
//! Invariant: it is one transaction, and the key is on disk before that commits.

use std::cmp::Ordering;
use std::path::Path;
use std::time::Duration;

use lev_protocol::{Error, ErrorCode, Home};
use postgres_protocol::password::scram_sha_256;
use tokio_postgres::Transaction;

use crate::address::{Address, explain};
use crate::credentials::{self, Credentials, hub_file};
use crate::database::{check_key, refusal};
use crate::random_id;
use crate::seal::{FleetKey, Place};

pub const DEFAULT_LEASE: Duration = Duration::from_secs(30);

/// Entry `n` takes the tables from version `n` to `n + 1`.
const MIGRATIONS: &[&str] = &[include_str!("../sql/1.sql")];
const VERSION: i32 = MIGRATIONS.len() as i32;
const FUNCTIONS: [&str; 3] =
    [include_str!("../sql/shared.sql"), include_str!("../sql/machine.sql"), include_str!("../sql/hub.sql")];
const RIGHTS: &str = include_str!("../sql/rights.sql");
/// The first to have `gen_random_uuid`.
const OLDEST_POSTGRESQL: i32 = 13;

pub struct InitOptions {
    pub url: String,
    /// The password, if the URL has none.
    pub password: Option<String>,
    /// What this machine is to call the fleet. Without it, the database's name.
    pub name: Option<String>,
    pub lease: Option<Duration>,
    /// The database has been put back to an earlier state.
    pub was_restored: bool,
}

/// What [`init`] has done.
pub struct Initialised {
    pub home: Home,
    pub file: std::path::PathBuf,
    /// The version that the tables had, if there were any.
    pub earlier_version: Option<i32>,
    pub version: i32,
}

pub(crate) fn require_current(version: i32) -> Result<(), Error> {
    let hint = match version.cmp(&VERSION) {
        Ordering::Equal => return Ok(()),
        Ordering::Less => "`lev fleet init URL` migrates them",
        Ordering::Greater => "upgrade lev on this machine",
    };
    let message = format!("the fleet's tables have version {version}, and this lev needs version {VERSION}");
    Err(Error::new(ErrorCode::UnsupportedVersion, message).with_hint(hint))
}

fn failed(error: tokio_postgres::Error) -> Error {
    let cause = refusal(&error).unwrap_or_else(|| Error::new(ErrorCode::NoDaemon, explain(&error)));
    let is_denied = error.code().is_some_and(|state| state.code() == "42501");
    if is_denied { cause.with_hint("the URL's user must own the database, and have CREATEROLE") } else { cause }
}

pub async fn init(own_home: &Home, options: InitOptions) -> Result<Initialised, Error> {
    let address = Address::parse(&options.url, options.password)?;
    let name = options.name.or_else(|| address.database_name()).unwrap_or_default();
    let home = own_home.of_fleet(&name).map_err(|error| error.with_hint("give the fleet a plain one with --name"))?;
    let file = hub_file(&home);
    // The credentials of a new fleet, until it is known to be committed.
    let draft = file.with_added_extension("new");

    let (mut client, _) = address.connector()?.connect().await?;
    let transaction = client.transaction().await.map_err(failed)?;
    let found = find_fleet(&transaction).await?;
    let role_prefix = match &found {
        Some(found) => {
            check_own(&[&file, &draft], found)?;
            if found.version > VERSION {
                require_current(found.version)?;
            }
            migrate(&transaction, found.version).await?;
            found.role_prefix.clone()
        }
        None if file.exists() => {
            let message = format!("the fleet {name} is not in {}, so nothing was changed", address.url);
            let hint = "check the URL; for a new fleet, choose another name with --name";
            return Err(Error::new(ErrorCode::WrongState, message).with_hint(hint));
        }
        None => {
            let (role_prefix, credentials) = create(&transaction, name, address).await?;
            credentials::save(&draft, &credentials.text()?)?;
            role_prefix
        }
    };

    let definitions = [FUNCTIONS.concat(), RIGHTS.replace("{prefix}", &role_prefix)].concat();
    transaction.batch_execute(&definitions).await.map_err(failed)?;
    let sql = "UPDATE fleet SET version = $1, lease = coalesce(make_interval(secs => $2), lease),
                                history = coalesce(history, history())";
    let lease_secs = options.lease.map(|lease| lease.as_secs_f64());
    transaction.execute(sql, &[&VERSION, &lease_secs]).await.map_err(failed)?;
    if options.was_restored {
        transaction.batch_execute("SELECT note_restore(true)").await.map_err(failed)?;
    }
    transaction.commit().await.map_err(failed)?;

    if !file.exists() {
        let unsaved = |error| Error::new(ErrorCode::Storage, format!("cannot write {}: {error}", file.display()));
        std::fs::rename(&draft, &file).map_err(unsaved)?;
    }
    Ok(Initialised { home, file, earlier_version: found.map(|found| found.version), version: VERSION })
}

/// The fleet that a database holds.
struct Found {
    version: i32,
    key_check: Vec<u8>,
    role_prefix: String,
}

/// It also keeps any other `init` waiting until the transaction ends.
async fn find_fleet(transaction: &Transaction<'_>) -> Result<Option<Found>, Error> {
    let prepare = "SELECT pg_advisory_xact_lock(hashtext('lev fleet init')); SET LOCAL search_path = lev, pg_temp";
    transaction.batch_execute(prepare).await.map_err(failed)?;
    let sql = "SELECT current_setting('server_version_num')::integer / 10000, to_regnamespace('lev') IS NOT NULL,
                      EXISTS (SELECT FROM pg_tables WHERE schemaname = 'lev' AND tablename = 'birth')";
    let server = transaction.query_one(sql, &[]).await.map_err(failed)?;
    let release: i32 = server.get(0);
    if release < OLDEST_POSTGRESQL {
        let message = format!("the server is PostgreSQL {release}, and a fleet needs {OLDEST_POSTGRESQL} or later");
        return Err(Error::new(ErrorCode::UnsupportedVersion, message));
    }
    match (server.get(1), server.get(2)) {
        (false, _) => return Ok(None),
        (true, true) => {}
        (true, false) => {
            let error = Error::new(ErrorCode::WrongState, "the database has a schema `lev` that is not a fleet's");
            return Err(error.with_hint("give the fleet a database of its own"));
        }
    }
    let row = transaction.query_one("SELECT version, key_check, role_prefix FROM fleet", &[]).await.map_err(failed)?;
    Ok(Some(Found { version: row.get(0), key_check: row.get(1), role_prefix: row.get(2) }))
}

/// Fails unless the first of these files that exists has the key of the fleet that was found.
fn check_own(files: &[&Path; 2], found: &Found) -> Result<(), Error> {
    let Some(file) = files.iter().find(|file| file.exists()) else {
        let message = "the database holds a fleet already, and this machine has no key to it under that name";
        let hint = format!("name it with --name, or copy hub.toml from where it was made to {}", files[0].display());
        return Err(Error::new(ErrorCode::WrongState, message).with_hint(hint));
    };
    check_key(&Credentials::read(file)?.key, &found.key_check)
}

async fn migrate(transaction: &Transaction<'_>, from: i32) -> Result<(), Error> {
    for migration in MIGRATIONS.iter().skip(from.unsigned_abs() as usize) {
        transaction.batch_execute(migration).await.map_err(failed)?;
    }
    Ok(())
}

/// Makes the tables and the roles. Returns how the roles' names start, and the hub's credentials.
async fn create(transaction: &Transaction<'_>, name: String, admin: Address) -> Result<(String, Credentials), Error> {
    let id = random_id()[20..].to_owned();
    // Roles are shared by all the databases of a server.
    let prefix = format!("lev_{}", &id[..8]);
    let password = random_id();
    let verifier = scram_sha_256(password.as_bytes());
    let roles = format!(
        "CREATE SCHEMA lev; CREATE ROLE {prefix}_machines; CREATE ROLE {prefix}_hub LOGIN PASSWORD '{verifier}';
         DO $$ BEGIN
             EXECUTE format('GRANT CONNECT ON DATABASE %I TO {prefix}_hub, {prefix}_machines', current_database());
         END $$"
    );
    transaction.batch_execute(&roles).await.map_err(failed)?;
    migrate(transaction, 0).await?;

    let key = FleetKey::generate();
    let key_check = key.seal_bytes(Place::KeyCheck, b"").0;
    let sql = "INSERT INTO fleet VALUES ($1, $2, $3, $4, make_interval(secs => $5))";
    let lease_secs = DEFAULT_LEASE.as_secs_f64();
    transaction.execute(sql, &[&id, &VERSION, &key_check, &prefix, &lease_secs]).await.map_err(failed)?;
    let database = Address { user: format!("{prefix}_hub"), password, ..admin };
    Ok((prefix, Credentials { fleet: name, key, database }))
}
