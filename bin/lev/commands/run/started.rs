//! Starts or continues runs, and prints which they are.

use std::path::PathBuf;

use lev_client::Client;
use lev_protocol::{Env, Error, Get, Message, MessageId, Prompt, RunId, RunMode, Spawn};
use serde::Serialize;
use serde_json::{Value, json};

use crate::commands::steer;
use crate::terminal;
use crate::watch::{AwaitedTree, Parked};

/// The runs that a command has started or continued.
pub struct Started {
    /// The message that their turn answers.
    pub message: MessageId,
    runs: Vec<StartedRun>,
    /// The word before each id: `spawned` or `continued`.
    verb: &'static str,
    has_new_worktrees: bool,
}

/// One run, as `--json` prints it.
#[derive(Serialize)]
struct StartedRun {
    run_id: RunId,
    blueprint_path: String,
    workdir: PathBuf,
    yolo: bool,
    /// With `--exit-on-park`, what its tree waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    parked: Option<Value>,
}

impl Started {
    pub async fn spawn(client: &mut Client, spawn: Spawn) -> Result<Self, Error> {
        let yolo = spawn.yolo || spawn.mode == Some(RunMode::Yolo);
        let spawned = client.call(spawn).await?;
        terminal::warn(&spawned.warnings);

        let mut runs = Vec::new();
        for (index, run_id) in spawned.run_ids.into_iter().enumerate() {
            // Only runs with a worktree have a workdir of their own.
            let workdir = spawned.workdirs.get(index).unwrap_or(&spawned.workdir).clone();
            runs.push(StartedRun {
                run_id,
                blueprint_path: spawned.blueprint_path.clone(),
                workdir,
                yolo,
                parked: None,
            });
        }
        Ok(Self { message: MessageId(1), runs, verb: "spawned", has_new_worktrees: !spawned.workdirs.is_empty() })
    }

    pub async fn continue_run(
        client: &mut Client,
        run: String,
        Prompt { text, images }: Prompt,
    ) -> Result<Self, Error> {
        let queued = client.call(Message { run, text, images, env: Env::capture(), ..Message::default() }).await?;
        terminal::warn(&queued.warnings);
        steer::say_if_held(&queued);

        let run = client.call(Get { run: queued.run_id.to_string() }).await?.summary;
        let run = StartedRun {
            run_id: run.run_id,
            blueprint_path: run.agent_path,
            workdir: run.workdir,
            yolo: run.yolo,
            parked: None,
        };
        Ok(Self { message: queued.message, runs: vec![run], verb: "continued", has_new_worktrees: false })
    }

    pub fn run_ids(&self) -> Vec<RunId> {
        self.runs.iter().map(|run| run.run_id.clone()).collect()
    }

    /// Adds to each run what its tree waits for. The trees are in the order of the runs.
    pub fn add_parked(&mut self, trees: &[AwaitedTree]) {
        for (run, tree) in self.runs.iter_mut().zip(trees) {
            let parked = tree.parked();
            let rows: Vec<_> = parked.iter().map(Parked::row).collect();
            run.parked = Some(json!(rows));
        }
    }

    pub fn print_lines(&self) {
        for run in &self.runs {
            terminal::line(&format!("{} {}", self.verb, run.run_id));
        }
        if self.has_new_worktrees {
            for run in &self.runs {
                terminal::aside(&format!("working in {}, on the branch lev/{}", run.workdir.display(), run.run_id));
            }
        }
    }

    /// Prints one object, or an array of them for several runs.
    pub fn print_json(&self) {
        match &self.runs[..] {
            [only] => terminal::json(&json!(only)),
            several => terminal::json(&json!(several)),
        }
    }
}
