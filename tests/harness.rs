//! A throwaway home, project and model for one test.

pub mod editor;
pub mod mcp;
pub mod model;
pub mod peers;
mod schema;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

pub use editor::*;
pub use model::*;
pub use peers::*;
pub use serde_json::{Value, json};
use tokio::net::TcpSocket;

pub const DEADLINE: Duration = Duration::from_secs(30);

pub struct World {
    pub root: PathBuf,
    pub home: PathBuf,
    pub work: PathBuf,
    pub model: Model,
    /// Stands where a local model server would, so that no test reaches a real one. It has no models.
    nobody: Model,
    _folder: tempfile::TempDir,
}

pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn failed_with(&self, code: i32, words: &str) {
        assert!(self.code == Some(code) && self.err.contains(words), "exit {:?}: {}", self.code, self.err);
    }
}

/// Ends the process when the test ends.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Process {
    pub fn exit_code(&mut self) -> Option<i32> {
        until("the process to exit", || self.0.try_wait().unwrap()).code()
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }
}

/// For what has no event to wait for.
#[track_caller]
pub fn until<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + DEADLINE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// An address that refuses connections. No other test can listen there while the socket is kept.
pub fn closed_port() -> (SocketAddr, TcpSocket) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    (socket.local_addr().unwrap(), socket)
}

/// A number below `sides` that depends only on the seed and the occasion.
pub fn dice(seed: u64, occasion: impl Hash, sides: u64) -> u64 {
    let mut hasher = DefaultHasher::new();
    (seed, occasion).hash(&mut hasher);
    hasher.finish() % sides
}

pub fn is_alive(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[track_caller]
pub fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "`{words}` is not in:\n{text}");
}

impl World {
    pub fn new(script: impl Fn(&Request) -> Vec<Step> + Send + Sync + 'static) -> Self {
        let folder = tempfile::Builder::new().prefix("lev é ").tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let home = root.join(".lev");
        let work = root.join("work");
        for folder in [&home, &work] {
            std::fs::create_dir(folder).unwrap();
        }
        let model = Model::start(script);
        let nobody = Model::start(|_| vec![]);
        let world = Self { root, home, work, model, nobody, _folder: folder };
        world.configure("");
        world
    }

    /// A world whose model gives these replies in turn, by the number of replies so far. The last repeats.
    pub fn with_replies<const N: usize>(replies: [Vec<Step>; N]) -> Self {
        Self::new(move |request| replies[request.replies().min(N - 1)].clone())
    }

    /// A world whose model gives these replies in turn, by the number of calls so far, and then refuses.
    pub fn in_order<const N: usize>(replies: [Vec<Step>; N]) -> Self {
        Self::new(move |request| replies.get(request.number).cloned().unwrap_or(refuse(400, "one call too many")))
    }

    /// Installs an agent under this name.
    pub fn install(&self, name: &str, text: &str) {
        let text = format!("[agent]\nname = \"{name}\"\nnudge = {{ enabled = false }}\n{text}");
        self.write(&format!("../.lev/agents/{name}/agent.leviath"), text);
    }

    /// As [`Self::blueprint`], for a model that may answer without a call.
    pub fn unnudged(&self, text: &str) {
        self.blueprint(&format!("[agent]\nnudge = {{ enabled = false }}\n{text}"));
    }

    /// The stages that the run has entered.
    pub fn path(&self, run: &str) -> String {
        let mut control = self.control();
        let seen = control.ok(json!({"op": "inspect", "run": run}));
        let name = |index: &Value| seen["stages"][index.as_u64().unwrap() as usize]["name"].as_str().unwrap();
        seen["path"].as_array().unwrap().iter().map(name).collect::<Vec<_>>().join(" ")
    }

    /// Some run, once it is paused.
    pub fn any_pause(&self) -> Value {
        let runs = || self.control().ok(json!({"op": "list"}))["items"].as_array().unwrap().clone();
        until("a run to pause", || runs().into_iter().find(|run| run["status"] == "paused"))
    }

    /// The error with which the run's first turn ends.
    #[track_caller]
    pub fn error_of(&self, run: &str) -> String {
        let end = self.event(run, "completed");
        assert_eq!(end["status"], "error", "{end}");
        end["error"].as_str().unwrap().to_owned()
    }

    pub fn configure(&self, extra: &str) {
        let provider = format!("[model_providers.local]\nbase_url = \"{}\"\nmodels = [\"scripted\"]", self.model.url);
        self.write_config(&format!("{extra}\n{provider}\n"));
    }

    pub fn write_config(&self, text: &str) {
        std::fs::write(self.home.join("config.toml"), text).unwrap();
    }

    /// Makes the project's own blueprint, which is then the default agent.
    pub fn blueprint(&self, text: &str) {
        self.write("agent.leviath", text);
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.work.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: impl AsRef<Path>) -> Option<String> {
        std::fs::read_to_string(self.work.join(name)).ok()
    }

    pub fn program(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        let path = format!("{}:/usr/bin:/bin", Path::new(env!("CARGO_BIN_EXE_lev")).parent().unwrap().display());
        command.args(arguments).current_dir(&self.work).stdin(Stdio::null()).env_clear();
        command.env("HOME", &self.root).env("LEV_HOME", &self.home).env("PATH", path).env("TMPDIR", &self.root);
        command.env("OLLAMA_HOST", format!("{}/none", self.nobody.url));
        command.env("LLAMA_SERVER_BASE_URL", format!("{}/none", self.nobody.url));
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.program(env!("CARGO_BIN_EXE_lev"), arguments)
    }

    pub fn lev(&self, arguments: &[&str]) -> Ran {
        self.lev_with(&[], arguments)
    }

    pub fn lev_with(&self, env: &[(&str, &str)], arguments: &[&str]) -> Ran {
        let mut command = self.command(arguments);
        command.envs(env.iter().copied());
        finish(command)
    }

    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        let ran = self.lev(arguments);
        assert_eq!(ran.code, Some(0), "lev {arguments:?}: {}", ran.err);
        ran.out
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[arguments, &["--json"]].concat())).unwrap()
    }

    #[track_caller]
    pub fn run(&self, flags: &[&str]) -> String {
        self.run_with(&[], flags)
    }

    #[track_caller]
    pub fn run_with(&self, env: &[(&str, &str)], flags: &[&str]) -> String {
        let ran = self.lev_with(env, &[&["run", "-t", "Do it."], flags].concat());
        ran.out.trim().strip_prefix("spawned ").unwrap_or_else(|| panic!("{}", ran.err)).to_owned()
    }

    /// Runs the task to its end, and returns the results that the model got.
    #[track_caller]
    pub fn results_of(&self, flags: &[&str]) -> Vec<String> {
        self.completes(&self.run(flags));
        self.model.last().results()
    }

    /// A daemon in the foreground, once it answers.
    pub fn daemon(&self, env: &[(&str, &str)]) -> Process {
        let daemon =
            Process(self.command(&["daemon"]).envs(env.iter().copied()).stderr(Stdio::null()).spawn().unwrap());
        // For a moment, a child that a dead daemon had just forked can keep its socket open.
        until("the daemon to answer", || Control::connect(&self.home)?.ask(&json!({"op": "hello", "protocol": 1})));
        daemon
    }

    pub fn control(&self) -> Control {
        let mut control = Control::connect(&self.home).expect("no daemon");
        control.ok(json!({"op": "hello", "protocol": 1, "client": "the test"}));
        control
    }

    /// The `nth` event of this type in the run, counted from 0.
    #[track_caller]
    pub fn nth_event(&self, run: &str, kind: &str, nth: usize) -> Value {
        let mut control = self.control();
        control.ok(json!({"op": "subscribe", "run": run, "since": "0"}));
        (0..=nth).map(|_| control.event(kind)).last().unwrap()
    }

    #[track_caller]
    pub fn event(&self, run: &str, kind: &str) -> Value {
        self.nth_event(run, kind, 0)
    }

    #[track_caller]
    pub fn completes(&self, run: &str) {
        let end = self.event(run, "completed");
        assert_eq!(end["status"], "complete", "{end}");
    }

    /// The id of the run's `nth` request.
    #[track_caller]
    pub fn request(&self, run: &str, nth: usize) -> String {
        self.nth_event(run, "interaction_opened", nth)["request"]["id"].as_str().unwrap().to_owned()
    }

    pub fn run_file(&self, run: &str, name: &str) -> PathBuf {
        self.home.join("runs").join(run).join(name)
    }

    pub fn meta(&self, run: &str) -> Value {
        serde_json::from_str(&self.read(self.run_file(run, "meta.json")).unwrap()).unwrap()
    }

    /// The number that a command wrote to the file `pid`.
    pub fn pid(&self) -> u32 {
        until("the command to start", || self.read("pid")?.trim().parse().ok())
    }

    /// The `PATH` of a system whose bubblewrap cannot make namespaces.
    pub fn path_without_namespaces(&self) -> String {
        self.write("../bwrap.txt", "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1\n");
        // A file that this process had open for writing could not be run while another test forks.
        assert_eq!(finish(self.program("install", &["-D", "../bwrap.txt", "../broken/bwrap"])).code, Some(0));
        format!("{}:/usr/bin:/bin", self.root.join("broken").display())
    }

    /// Runs a line of the user's own in the project, and returns what it printed.
    #[track_caller]
    pub fn sh(&self, line: &str) -> String {
        let ran = finish(self.program("sh", &["-c", line]));
        assert_eq!(ran.code, Some(0), "{line}: {}", ran.err);
        ran.out
    }

    /// The folders of the jobs and cells that have not been removed.
    pub fn job_folders(&self) -> Vec<String> {
        let folders = std::fs::read_dir(self.home.join("jobs")).into_iter().flatten();
        folders.map(|folder| folder.unwrap().file_name().into_string().unwrap()).collect()
    }

    pub fn wait_until_idle(&self) {
        let mut control = self.control();
        until("the daemon to hold no run", || (control.ok(json!({"op": "status"}))["live_runs"] == 0).then_some(()));
    }
}

pub fn finish(mut command: Command) -> Ran {
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (done, output) = std::sync::mpsc::channel();
    std::thread::spawn(move || done.send(child.wait_with_output().unwrap()));
    output.recv_timeout(DEADLINE).unwrap_or_else(|_| panic!("{command:?} did not end")).into()
}

impl Drop for World {
    fn drop(&mut self) {
        let _ = self.command(&["daemon", "stop"]).output();
    }
}
