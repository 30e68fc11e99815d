//! `lev fleet` and `lev retry`, and the choice of a fleet for a command that needs one.

use std::time::Duration;

use lev_client::totals::read_duration;
use lev_fleet::schema::{self, InitOptions, Initialised};
use lev_fleet::{Fleet, FleetStatus, MachineStatus, QueueStatus, hub, known_fleets};
use lev_protocol::text::counted;
use lev_protocol::{Error, ErrorCode, Home};
use serde_json::json;

use super::ps::age;
use super::usage;
use crate::{terminal, text_input};

const MIN_LEASE: Duration = Duration::from_secs(1);
const MAX_LEASE: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
#[command(after_help = "With several fleets, `lev --fleet NAME fleet …` says which is meant.")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make the tables, roles and key, or migrate them after an upgrade
    Init(InitArguments),
    /// Print the invitation with which a machine can join
    Invite(Machine),
    /// Show the machines, the queues and the lag
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Give a machine no new work, and move its runs as they park
    Drain(Machine),
    /// Give a machine work again
    Undrain(Machine),
    /// Take away a machine's role in the database
    Remove(Machine),
}

#[derive(clap::Args)]
struct Machine {
    /// The machine's name
    machine: String,
}

#[derive(clap::Args)]
struct InitArguments {
    /// A PostgreSQL URL, or @FILE. Its user must own the database and have CREATEROLE, and is not kept
    url: String,
    /// What the fleet is called on this machine [default: the database's name]
    #[arg(long)]
    name: Option<String>,
    /// How long a machine may be silent before it counts as out of reach [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = read_duration)]
    lease: Option<Duration>,
    /// The database was put back from a snapshot: hold the queue until every machine has reported
    #[arg(long)]
    restored: bool,
}

#[derive(clap::Args)]
#[command(
    after_help = "What the run had not pushed is not in the new one. If the machine returns, it cancels the old run."
)]
pub struct RetryArguments {
    /// The run
    id: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The folder of the fleet that `--fleet` names, or else of the only one that this machine knows.
pub(super) fn chosen(home: Home) -> Result<Home, Error> {
    if home.fleet().is_some() {
        return Ok(home);
    }
    match known_fleets(&home).as_slice() {
        [only] => {
            let _ = terminal::FLEET.set(only.clone());
            home.of_fleet(only)
        }
        [] => Err(Error::new(ErrorCode::NotFound, "this machine knows no fleet")
            .with_hint("`lev fleet init URL` makes one, and `lev join FILE` takes an invitation to one")),
        names => Err(usage(format!("this machine knows several fleets: {}", names.join(", ")))
            .with_hint("put `--fleet NAME` right after `lev`")),
    }
}

async fn open(home: Home, action: &str) -> Result<Fleet, Error> {
    hub::require_user(&home, action, None).await?;
    Fleet::open(&chosen(home)?).await
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let managed = async || open(home.clone(), "manage a fleet").await;
    match arguments.action {
        Action::Init(arguments) => init(&home, arguments).await?,
        Action::Invite(Machine { machine }) => {
            terminal::write_raw(managed().await?.invite(&machine).await?.as_bytes());
            terminal::aside(&format!("take this to {machine} by a safe way, and run `lev join FILE` there"));
        }
        Action::Status { json: true } => terminal::json(&json!(managed().await?.status().await?)),
        Action::Status { json: false } => print_status(&managed().await?.status().await?),
        Action::Drain(Machine { machine }) => drain(&managed().await?, &machine).await?,
        Action::Undrain(Machine { machine }) => {
            managed().await?.drain(&machine, false).await?;
            terminal::line(&format!("{machine} takes work again"));
        }
        Action::Remove(Machine { machine }) => {
            managed().await?.remove(&machine).await?;
            terminal::line(&format!("removed {machine}"));
        }
    }
    Ok(())
}

async fn init(home: &Home, arguments: InitArguments) -> Result<(), Error> {
    hub::require_user(home, "manage a fleet", None).await?;
    if arguments.lease.is_some_and(|lease| !(MIN_LEASE..=MAX_LEASE).contains(&lease)) {
        return Err(usage("--lease must be from 1s to 1h"));
    }
    let options = InitOptions {
        url: text_input::value_or_file(&arguments.url)?,
        password: std::env::var("PGPASSWORD").ok(),
        name: arguments.name.or(home.fleet().map(str::to_owned)),
        lease: arguments.lease,
        was_restored: arguments.restored,
    };
    let Initialised { home, file, earlier_version, version } = schema::init(&home.own(), options).await?;
    let name = home.fleet().unwrap_or_default();
    match earlier_version {
        None => {
            terminal::line(&format!("made the fleet {name}"));
            terminal::line(&format!("its key is only in {}, so keep a copy of that", file.display()));
            terminal::advice("`lev fleet invite MACHINE` lets a machine in");
        }
        Some(earlier) if earlier < version => {
            terminal::line(&format!("migrated the fleet {name} from version {earlier} to {version}"));
        }
        Some(_) => terminal::line(&format!("the fleet {name} is at version {version}")),
    }
    if arguments.restored {
        terminal::line("what was queued is held until every machine has reported");
    }
    // The server may let the owner in and not the new role.
    if let Err(error) = Fleet::open(&home).await {
        terminal::warn(&[format!("the fleet's own role cannot get in yet: {}", error.sentence())]);
    }
    Ok(())
}

async fn drain(fleet: &Fleet, name: &str) -> Result<(), Error> {
    fleet.drain(name, true).await?;
    let status = fleet.status().await?;
    let Some(machine) = status.machines.iter().find(|machine| machine.name == name && machine.runs > 0) else {
        terminal::line(&format!("{name} takes no new work, and has no unfinished run"));
        return Ok(());
    };
    let runs = counted(machine.runs, "unfinished run");
    terminal::advice(&format!("{name} takes no new work, and has {runs}; `lev fleet status` shows how many are left"));
    let is_offered = |pool: &&String| status.machines.iter().any(|other| other.takes_runs_of(pool));
    for pool in machine.pools.iter().filter(|pool| !is_offered(pool)) {
        terminal::warn(&[format!("no other machine offers the pool `{pool}`, so its runs stay until one does")]);
    }
    Ok(())
}

fn print_status(status: &FleetStatus) {
    terminal::line(&format!("database: {}\n", status.database));
    if status.machines.is_empty() {
        terminal::advice("no machines; `lev fleet invite MACHINE` lets one in");
    } else {
        let heading = ["MACHINE", "STATE", "POOLS", "RUNS", "UNPUSHED", "LAG", "SEEN", "LEV"];
        terminal::table(heading, status.machines.iter().map(machine_cells));
    }
    terminal::line("");
    if status.queues.is_empty() {
        terminal::line("nothing is queued");
    } else {
        terminal::table(["POOL", "QUEUED", "OLDEST", "MACHINES"], status.queues.iter().map(queue_cells));
    }
    terminal::warn(&status.warnings);
}

fn machine_cells(machine: &MachineStatus) -> [String; 8] {
    let state = match machine.state.as_str() {
        "invited" => "invited",
        _ if !machine.reachable => "unreachable",
        "draining" if machine.runs == 0 && machine.unpushed == 0 => "drained",
        state => state,
    };
    let lag = match machine.lag_ms {
        _ if !machine.reachable => String::new(),
        ms @ ..1000 => format!("{ms}ms"),
        ms => age(ms / 1000),
    };
    [
        machine.name.clone(),
        state.into(),
        machine.pools.join(","),
        format!("{}/{}", machine.runs, machine.capacity),
        machine.unpushed.to_string(),
        lag,
        machine.seen_secs_ago.map_or("never".into(), |secs| format!("{} ago", age(secs))),
        machine.release.clone().unwrap_or_default(),
    ]
}

fn queue_cells(queue: &QueueStatus) -> [String; 4] {
    [queue.pool.clone(), queue.queued.to_string(), age(queue.oldest_secs), queue.machines.to_string()]
}

pub async fn retry(home: Home, arguments: RetryArguments) -> Result<(), Error> {
    let (old, new) = open(home, "retry a run").await?.retry(&arguments.id).await?;
    if arguments.json {
        terminal::json(&json!({ "run_id": new, "retried": old }));
    } else {
        terminal::line(&format!("spawned {new}"));
        terminal::aside(&format!("it takes the place of {old}; `lev attach {new}` follows it"));
    }
    Ok(())
}
