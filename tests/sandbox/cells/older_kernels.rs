//! A cell on a kernel whose Landlock is older than this one's, where mounts must do more of the work.

use std::os::unix::net::UnixListener;
use std::time::Duration;

use lev_process::sandbox::Confinement;
use lev_process::sandbox::cell::{Cell, CellSpec, Protections, find_bubblewrap};
use lev_process::{JobSpec, Owner, ProcessEnding, Program, Supervisors};
use lev_protocol::{Env, RunId};

use crate::harness::*;

/// Runs each line in one cell, and returns its output if it succeeds.
async fn run_in_cell(confinement: Confinement, lines: &[String]) -> Vec<Result<String, String>> {
    let env = Env([("PATH".into(), "/usr/bin:/bin".into())].into());
    let jobs = confinement.lev_home.join("jobs");
    let supervisors = Supervisors::new(env!("CARGO_BIN_EXE_lev").into(), jobs, || Duration::ZERO);
    let bubblewrap = find_bubblewrap(&confinement, &env).expect("this test cannot run here");
    let spec = CellSpec::new(bubblewrap, confinement.lev_home.join("cells/run"), &confinement, &env).unwrap();
    let run = RunId("run".into());
    let cell = Cell::start(&supervisors, &run, spec, Protections::default()).await.unwrap();

    let mut outcomes = Vec::new();
    for line in lines {
        let spec = JobSpec {
            program: Program::Shell { line: line.clone(), has_input: false },
            workdir: confinement.workdir.clone(),
            env: env.0.clone(),
            timeout: Some(DEADLINE),
            confinement: Some(Box::new(Confinement { cell: Some(cell.entry().clone()), ..confinement.clone() })),
        };
        let job = supervisors.start_transient_job(Owner::Shared, spec).await.unwrap();
        let ProcessEnding::Exited(code) = job.wait().await.ending else { panic!("`{line}`: {:?}", job.exit()) };
        let output = lev_tools::last_words(&job, Default::default(), 500);
        outcomes.push(if code == 0 { Ok(output) } else { Err(output) });
    }
    supervisors.remove_jobs(&run).await;
    outcomes
}

fn python(code: &str) -> String {
    format!("python3 - <<'END'\nimport multiprocessing, socket\n{code}\nEND")
}

#[test]
#[ignore = "needs bubblewrap; .ci/run runs it"]
fn it_allows_and_refuses_the_same_at_each_abi() {
    // A cell treats a home under `/tmp` in a way of its own.
    for (parent, abi) in ["/tmp", "/var/tmp"].into_iter().flat_map(|parent| [1, 3, 5, 6, 8].map(|abi| (parent, abi))) {
        let folder = tempfile::Builder::new().prefix("lev é ").tempdir_in(parent).unwrap();
        let home = folder.path().canonicalize().unwrap();
        let lev_home = home.join(".lev");
        let workdir = lev_home.join("worktrees/run");
        for folder in [&workdir, &home.join(".ssh")] {
            std::fs::create_dir_all(folder).unwrap();
        }
        std::fs::write(home.join(".ssh/id"), "PRIVATE").unwrap();
        std::fs::write(home.join("notes"), "plain").unwrap();
        let sockets = ["service", ".ssh/agent", ".lev/control.sock"].map(|name| home.join(name));
        let _listeners = sockets.each_ref().map(|path| UnixListener::bind(path).unwrap());

        let shown = home.display();
        let allowed = [
            format!("cp '{shown}/notes' . && cp notes /tmp/copy && cat /tmp/copy"),
            python("s = socket.create_server(('127.0.0.1', 0)); socket.create_connection(s.getsockname())"),
            python(
                "s = socket.socket(socket.AF_UNIX); s.bind('/tmp/s'); s.listen(); socket.socket(1).connect('/tmp/s')",
            ),
            python("multiprocessing.Lock()"),
        ];
        let mut refused = vec![format!("cat '{shown}/.ssh/id'"), format!("echo x > '{shown}/notes'")];
        refused.extend(sockets.iter().map(|path| python(&format!("socket.socket(1).connect('{}')", path.display()))));

        let socket = sockets[2].clone();
        let confinement = Confinement { workdir, lev_home, socket, home, max_abi: Some(abi), ..Default::default() };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let outcomes = runtime.block_on(run_in_cell(confinement, &[&allowed[..], &refused].concat()));
        let (of_allowed, of_refused) = outcomes.split_at(allowed.len());
        let is_right = of_allowed.iter().all(Result::is_ok) && of_refused.iter().all(Result::is_err);
        assert!(is_right, "under {parent} at ABI {abi}: {outcomes:#?}");
        for line in &refused {
            assert!(std::process::Command::new("bash").args(["-c", line]).output().unwrap().status.success(), "{line}");
        }
    }
}
