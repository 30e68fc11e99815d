//! `lev demo`: a real run on a small project, with recorded replies when there is no model.

use std::path::Path;
use std::process::{ExitCode, Stdio};

use lev_client::{AwaitedTurn, Client};
use lev_protocol::{Env, Error, ErrorCode, Home, MessageId, RunMode, Spawn, Spawned};

use super::web::{self, ConsoleFlags};
use crate::terminal::{self, BAD, GOOD};
use crate::watch::{self, Watch};

const TASK: &str = "The test in this project fails. Run it with `sh test.sh`, and fix greet.sh so that it passes.";
const TEST: &str = include_str!("demo/test.sh");
const FILES: [(&str, &str); 3] = [
    ("project/greet.sh", include_str!("demo/greet.sh")),
    ("project/test.sh", TEST),
    ("recording.jsonl", include_str!("demo/recording.jsonl")),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Use the recorded replies even if a model is set up
    #[arg(long)]
    recorded: bool,
    /// Open the web console, and answer the run there
    #[arg(long)]
    pub web: bool,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<ExitCode, Error> {
    let failed = |error| Error::new(ErrorCode::Internal, format!("cannot make the demo's project: {error}"));
    // It is kept, so that the run can be looked at and continued afterwards.
    let folder = tempfile::Builder::new().prefix("lev-demo-").tempdir().map_err(failed)?.keep();
    let project = folder.join("project");
    std::fs::create_dir(&project).map_err(failed)?;
    for (name, content) in FILES {
        std::fs::write(folder.join(name), content).map_err(failed)?;
    }
    terminal::line(&format!("A small project with a failing test is in {}", project.display()));

    if arguments.web {
        return in_console(home, &folder, &arguments).await.map(|()| ExitCode::SUCCESS);
    }
    let interrupts = watch::interrupts()?;
    let mut client = super::starting_client(home, "demo");
    let spawned = spawn(&mut client, &folder, &arguments).await?;
    terminal::warn(&spawned.warnings);
    let run = spawned.run_ids[0].clone();
    terminal::line(&format!("Task: {TASK}\n"));
    let ending =
        Watch::turn(client, run.clone(), AwaitedTurn::of(MessageId(1))).approving_by_itself().run(interrupts).await?;

    // The model's word is not taken for it. The code that it wrote is run once more, under the test as given.
    let passes = ending == ExitCode::SUCCESS && test_passes(&project);
    if passes {
        terminal::write(GOOD, "\nThe test passes now.\n");
    } else {
        terminal::write(BAD, "\nThe test has not been fixed.\n");
    }
    terminal::line(&format!("`lev logs {run}` shows this run again. Try your own task with `lev run -t \"...\"`."));
    terminal::line("The daemon is still running; `lev daemon stop` stops it.");
    Ok(if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn in_console(home: Home, folder: &Path, arguments: &Arguments) -> Result<(), Error> {
    let options = ConsoleFlags::on_any_port().into_options(&home, None)?;
    web::require_user(&home, "start a console").await?;
    let spawned = spawn(&mut super::starting_client(home.clone(), "demo"), folder, arguments).await?;
    terminal::warn(&spawned.warnings);
    terminal::line("An agent is at work on it, and will ask for your approval in the console's inbox.");
    web::open(home, options, false, true).await
}

async fn spawn(client: &mut Client, folder: &Path, arguments: &Arguments) -> Result<Spawned, Error> {
    let spawn = Spawn {
        agent: Some("coder".into()),
        task: Some(TASK.into()),
        workdir: folder.join("project"),
        mode: arguments.web.then_some(RunMode::Ask),
        env: Env::capture(),
        ..Spawn::default()
    };
    if !arguments.recorded {
        match client.call(spawn.clone()).await {
            Err(error) if error.code == ErrorCode::NoProvider => {
                terminal::line(&format!("Note: {}.", error.sentence()))
            }
            outcome => return outcome,
        }
    }
    terminal::line("The model's replies are a recording. The daemon, the tools and the approvals are real.");
    client.call(Spawn { model: Some(format!("replay/{}", folder.join("recording.jsonl").display())), ..spawn }).await
}

fn test_passes(project: &Path) -> bool {
    let mut shell = std::process::Command::new("sh");
    shell
        .args(["-c", TEST])
        .current_dir(project)
        .stdin(Stdio::null())
        .output()
        .is_ok_and(|output| output.status.success())
}
