//! A fleet: a real PostgreSQL, daemons in separate homes and a bare git remote. `just fleet` runs these.

mod chaos;
mod landing;
mod moves;
mod outages;
mod postgres;
mod rights;
mod runs;
mod setup;
mod wire;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::*;
use postgres::Postgres;
use wire::Wire;

type Script = Arc<dyn Fn(&Request) -> Vec<Step> + Send + Sync>;

/// A profile whose commands can write the team's `effects`, which lies outside every worktree.
const UNCONFINED: &str = "sandbox = false\nyolo = true";

/// A laptop with a checkout, the remote of that, and the fleet `team`.
struct Team {
    laptop: World,
    script: Script,
    db: Postgres,
}

struct Machine {
    /// It ends before the daemon is stopped, which it would start again.
    join: Option<Process>,
    world: World,
    /// Its way to the database.
    wire: Wire,
}

/// Each task has one command, which tells of itself in `effects` and leaves a file, and then a reply.
fn one_command(request: &Request) -> Vec<Step> {
    let task = request.task().lines().next().unwrap();
    match request.replies() {
        0 => vec![shell(&format!("echo '{task}' >> \"$EFFECTS\"; echo '{task}' > made.txt"))],
        _ => done(),
    }
}

impl Team {
    fn new(script: impl Fn(&Request) -> Vec<Step> + Send + Sync + 'static) -> Self {
        Self::with_lease("30s", script)
    }

    fn with_lease(lease: &str, script: impl Fn(&Request) -> Vec<Step> + Send + Sync + 'static) -> Self {
        let team = Self::before_init(script);
        team.laptop.ok(&["fleet", "init", &team.db.url(), "--lease", lease]);
        team
    }

    fn before_init(script: impl Fn(&Request) -> Vec<Step> + Send + Sync + 'static) -> Self {
        let laptop = World::new(|_| refuse(400, "the laptop runs nothing"));
        laptop.write("README", "A project.\n");
        laptop.sh("git config --global user.name T; git config --global user.email t@example.com
             git init -q --bare -b main ../app.git; git init -q -b main; git remote add origin ../app.git
             git add .; git commit -qm Start; git push -qu origin main");
        Self { laptop, script: Arc::new(script), db: Postgres::start() }
    }

    fn remote(&self) -> PathBuf {
        self.laptop.root.join("app.git")
    }

    /// A machine that has its files, and has not joined yet. `profile` is the rest of its default profile.
    fn prepare(&self, name: &str, settings: &str, profile: &str) -> Machine {
        let script = Arc::clone(&self.script);
        let world = World::new(move |request| script(request));
        let wire = Wire::to(self.db.port);
        let invitation = self.laptop.ok(&["fleet", "invite", name]);
        world.write("../invitation", invitation.replace(&format!(":{}/", self.db.port), &format!(":{}/", wire.port)));
        let effects = self.laptop.root.join("effects");
        let remote = self.remote();
        let text = format!(
            "{settings}\n[profiles.default]\nrepositories = [{remote:?}]\nenv.EFFECTS = {effects:?}\n{profile}"
        );
        world.write("../.lev/fleets/team/join.toml", text);
        Machine { join: None, world, wire }
    }

    fn machine(&self, name: &str) -> Machine {
        self.prepare(name, "capacity = 8", UNCONFINED).joined()
    }

    fn command(&self, arguments: &[&str]) -> Command {
        self.laptop.command(&[&["--fleet", "team"], arguments].concat())
    }

    fn lev(&self, arguments: &[&str]) -> Ran {
        finish(self.command(arguments))
    }

    #[track_caller]
    fn ok(&self, arguments: &[&str]) -> String {
        self.laptop.ok(&[&["--fleet", "team"], arguments].concat())
    }

    #[track_caller]
    fn json(&self, arguments: &[&str]) -> Value {
        self.laptop.json(&[&["--fleet", "team"], arguments].concat())
    }

    #[track_caller]
    fn run(&self, task: &str, flags: &[&str]) -> String {
        self.json(&[&["run", "-t", task], flags].concat())["run_id"].as_str().unwrap().to_owned()
    }

    /// A client of the hub, which is started if need be.
    fn hub(&self) -> Control {
        until("the hub", || {
            let greeted = Control::connect(&self.laptop.home.join("fleets/team"))
                .and_then(|mut hub| hub.ask(&json!({"op": "hello", "protocol": 1, "client": "the test"})).map(|_| hub));
            if greeted.is_none() {
                self.lev(&["daemon", "start"]);
            }
            greeted
        })
    }

    /// A client that gets the run's events from the start.
    fn follow(&self, run: &str) -> Control {
        let mut hub = self.hub();
        hub.ok(json!({"op": "subscribe", "run": run, "tree": true, "since": "0"}));
        hub
    }

    #[track_caller]
    fn nth_event(&self, run: &str, kind: &str, nth: usize) -> Value {
        let mut events = self.follow(run);
        (0..=nth).map(|_| events.event(kind)).last().unwrap()
    }

    #[track_caller]
    fn request(&self, run: &str, nth: usize) -> String {
        self.nth_event(run, "interaction_opened", nth)["request"]["id"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    fn completes(&self, run: &str) {
        let end = self.nth_event(run, "completed", 0);
        assert_eq!(end["status"], "complete", "{end}");
    }

    fn meta(&self, run: &str) -> Value {
        self.hub().ok(json!({"op": "get", "run": run}))
    }

    /// Waits until the run's branch has this file, and returns it.
    #[track_caller]
    fn pushed(&self, run: &str, file: &str) -> String {
        until("a push", || {
            let branch = self.meta(run)["pushed"]["branch"].as_str()?.to_owned();
            let shown =
                finish(self.laptop.program("git", &["--git-dir=../app.git", "show", &format!("{branch}:{file}")]));
            if shown.code == Some(0) { Some(shown.out) } else { None }
        })
    }

    /// The tasks whose commands have run, once for each time.
    fn effects(&self) -> Vec<String> {
        self.laptop.read("../effects").unwrap_or_default().lines().map(str::to_owned).collect()
    }

    fn machine_status(&self, name: &str) -> Value {
        let machines = self.json(&["fleet", "status"])["machines"].as_array().unwrap().clone();
        machines.into_iter().find(|machine| machine["name"] == name).unwrap()
    }

    fn await_reachable(&self, name: &str, is_reachable: bool) {
        until("the machine's state", || (self.machine_status(name)["reachable"] == is_reachable).then_some(()));
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        let _ = self.command(&["daemon", "stop"]).output();
    }
}

impl Machine {
    fn start_with(&mut self, env: &[(&str, &str)]) {
        self.join = None;
        let mut command = self.world.command(&["join", "../invitation"]);
        if self.world.home.join("fleets/team/machine.toml").exists() {
            // As a service does, it then waits for a database that is away.
            command = self.world.command(&["join", "--service"]);
        }
        self.join = Some(Process(
            command.envs(env.iter().copied()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
        ));
    }

    fn start(&mut self) {
        self.start_with(&[]);
    }

    /// Starts it, and waits until the fleet has let it in.
    fn joined(mut self) -> Self {
        let mut join = Screen::piped(self.world.command(&["join", "../invitation"]));
        join.expect("joined team as ");
        self.join = Some(join.process);
        self
    }

    fn has_exited(&mut self) -> bool {
        self.join.as_mut().is_none_or(|join| join.0.try_wait().unwrap().is_some())
    }

    fn signal(&self, signal: Signal) {
        self.join.as_ref().unwrap().signal(signal);
    }

    fn daemon_pid(&self) -> Option<Pid> {
        let mut daemon = Control::connect(&self.world.home)?;
        daemon.ask(&json!({"op": "hello", "protocol": 1}));
        let status = daemon.ask(&json!({"op": "status"}))?;
        Pid::from_raw(status["ok"]["pid"].as_i64()? as i32)
    }

    fn kill_daemon(&self) {
        if let Some(pid) = self.daemon_pid() {
            let _ = kill_process(pid, Signal::KILL);
        }
    }

    /// The runs that its own daemon lists.
    fn own_runs(&self) -> Vec<Value> {
        self.world.control().ok(json!({"op": "list"}))["items"].as_array().unwrap().clone()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.world.read("../.lev/fleets/team/daemon.log").unwrap_or_default();
            let last: Vec<_> = log.lines().rev().take(15).collect();
            eprintln!("the end of a machine's log, newest first:\n{}", last.join("\n"));
        }
    }
}
