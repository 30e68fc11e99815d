//! A project folder and a loopback web server for this crate's tests.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use lev_core::{Clearance, ToolCall};
use lev_process::supervisor::SUBCOMMAND;
use lev_process::{ProcessEnding, ProcessExit, Supervisors};
use lev_protocol::{CallId, Env, RunId};
use serde_json::Value;
use tokio::sync::oneshot;

use crate::{PreparedCall, Workspace};

/// Writes its arguments as the output and the exit of each job in the present folder.
const PLAY: &str = r#"play() { for job in *; do printf %s "$1" >$job/out; echo "$2" >$job/exit; done; }; play"#;

pub fn call(tool: &str, arguments: Value) -> ToolCall {
    let arguments = arguments.to_string();
    ToolCall { id: CallId(1), ..ToolCall::new(tool, arguments) }
}

/// Makes a property test try the same cases each time.
pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

pub fn env(variables: &[(&str, &str)]) -> Env {
    Env(variables.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect())
}

pub struct Project {
    pub workspace: Workspace,
    _root: tempfile::TempDir,
}

impl Project {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let at = |name| root.path().canonicalize().unwrap().join(name);
        let workspace = Workspace {
            workdir: at("work"),
            lev_home: at("home"),
            results: at("home/results"),
            ..Workspace::default()
        };
        std::fs::create_dir(&workspace.workdir).unwrap();
        Self { workspace, _root: root }
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.workspace.workdir.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn prepare(&self, call: ToolCall) -> PreparedCall {
        PreparedCall {
            sandbox: None,
            run: RunId::new("test", 1, 1),
            workspace: self.workspace.clone(),
            clearance: Clearance { call, paths: Vec::new(), stamp: None, seen_files: Arc::default() },
            env: Env::default(),
            supervisors: Arc::new(self.supervisors(self.workspace.lev_home.join("no-supervisor"))),
            job: None,
            may_leave_sandbox: true,
            max_result_bytes: 4096,
            secrets: Default::default(),
            hints: Default::default(),
            sightings: Default::default(),
        }
    }

    /// Has every command of `prepared` print `output` and exit with `code`. The real supervisor is in the `lev`
    /// binary, so `sh` stands in for it, and takes the subcommand for the name of a file to run.
    pub fn play_command(&self, prepared: &mut PreparedCall, output: &str, code: i32) {
        let report = serde_json::to_string(&ProcessExit::new(ProcessEnding::Exited(code))).unwrap();
        self.write(SUBCOMMAND, format!("read order; cd ../home/jobs; {PLAY} '{output}' '{report}'"));
        prepared.supervisors = Arc::new(self.supervisors("/bin/sh".into()));
    }

    fn supervisors(&self, program: PathBuf) -> Supervisors {
        Supervisors::new(program, self.workspace.lev_home.join("jobs"), || std::time::Duration::ZERO)
    }
}

pub struct Server {
    pub port: u16,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// Answers each request, given whole as text, with the bytes that `answer` makes of it.
    pub fn new(answer: impl Fn(&str) -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let requests = Arc::clone(&server.requests);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                let mut request = String::new();
                while reader.read_line(&mut request).unwrap() > 2 {}
                let length = request.lines().find_map(|line| line.strip_prefix("content-length: "));
                reader.take(length.map_or(0, |length| length.parse().unwrap())).read_to_string(&mut request).unwrap();
                requests.lock().unwrap().push(request.clone());
                let _ = stream.write_all(&answer(&request));
            }
        });
        server
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

/// The URL of a server that never answers, and a future that completes once it has been called.
pub fn silent_server() -> (String, impl Future<Output = ()>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (called, call) = oneshot::channel();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let _ = called.send(());
        let _ = stream.read_to_end(&mut Vec::new());
    });
    (url, async { call.await.unwrap() })
}

pub fn response(status: &str, header: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    [format!("HTTP/1.1 {status}\r\n{header}\r\nconnection: close\r\n\r\n").as_bytes(), body.as_ref()].concat()
}

pub fn page(media_type: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    response("200 OK", &format!("content-type: {media_type}"), body)
}

pub fn redirect(status: u16, location: &str) -> Vec<u8> {
    response(&format!("{status} Moved"), &format!("location: {location}"), "")
}
