//! A PostgreSQL server of one test's own, on loopback.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use rustix::process::Signal;

use crate::harness::*;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub port: u16,
    server: Mutex<Option<Process>>,
    folder: tempfile::TempDir,
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

impl Postgres {
    /// It has the database `team`, whose owner may make roles and is no superuser.
    pub fn start() -> Self {
        let folder = tempfile::Builder::new().prefix("lev-pg").tempdir().unwrap();
        let mut db = Self { port: 5432, server: Mutex::default(), folder };
        db.own(db.folder.path());
        db.ok(
            "initdb",
            &["-D", "data", "-U", "postgres", "--no-sync", "--auth-local=trust", "--auth-host=scram-sha-256"],
        );
        // Another test may take the port first.
        until("a free port", || {
            db.port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            db.try_start().then_some(())
        });
        db.sql_in("postgres", "CREATE ROLE owner LOGIN CREATEROLE PASSWORD 'the owners password'");
        db.sql_in("postgres", "CREATE DATABASE team OWNER owner");
        db
    }

    pub fn url(&self) -> String {
        format!("postgres://owner:the%20owners%20password@127.0.0.1:{}/team", self.port)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Gives a file to the server's user.
    pub fn own(&self, path: &Path) {
        if is_root() {
            std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    fn program(&self, name: &str, arguments: &[&str]) -> Command {
        let programs = std::env::var("LEV_POSTGRES").expect("`just fleet` sets LEV_POSTGRES to PostgreSQL's programs");
        let mut command = Command::new(Path::new(&programs).join(name));
        command.args(arguments).current_dir(self.folder.path()).stdin(Stdio::null()).env_clear();
        command.env("PGHOST", self.folder.path()).env("PGPORT", self.port.to_string()).env("PGUSER", "postgres");
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    #[track_caller]
    pub fn ok(&self, name: &str, arguments: &[&str]) -> String {
        let ran = finish(self.program(name, arguments));
        assert_eq!(ran.code, Some(0), "{name} {arguments:?}: {}", ran.err);
        ran.out
    }

    #[track_caller]
    pub fn sql_in(&self, database: &str, sql: &str) -> String {
        self.ok("psql", &["-XAtq", "-d", database, "-c", sql]).trim().to_owned()
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.sql_in("team", sql)
    }

    pub fn sql_as(&self, role: &str, sql: &str) -> Ran {
        finish(self.program("psql", &["-XAtq", "-d", "team", "-U", role, "-c", sql]))
    }

    /// All that the server holds, without the lines that differ between two dumps of the same.
    pub fn dump(&self) -> String {
        let dump = self.ok("pg_dumpall", &[]);
        dump.lines().filter(|line| !line.contains("restrict ")).collect::<Vec<_>>().join("\n")
    }

    fn try_start(&self) -> bool {
        let sockets = self.folder.path().to_str().unwrap();
        let mut command = self.program("postgres", &["-D", "data", "-k", sockets, "-h", "127.0.0.1"]);
        let mut server = Process(command.stderr(Stdio::null()).spawn().unwrap());
        let is_up = until("PostgreSQL", || match server.0.try_wait().unwrap() {
            Some(_) => Some(false),
            None => (finish(self.program("pg_isready", &[])).code == Some(0)).then_some(true),
        });
        *self.server.lock().unwrap() = is_up.then_some(server);
        is_up
    }

    /// Ends the server with no checkpoint, so that its next start is a recovery.
    pub fn crash(&self) {
        if let Some(mut server) = self.server.lock().unwrap().take() {
            server.signal(Signal::QUIT);
            server.0.wait().unwrap();
        }
    }

    pub fn recover(&self) {
        until("the port to be free again", || self.try_start().then_some(()));
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}
