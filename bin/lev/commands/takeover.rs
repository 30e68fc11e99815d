//! `lev takeover`.

use std::fs::{File, TryLockError};
use std::process::ExitCode;

use lev_protocol::{Env, Error, ErrorCode, Get, Handover, Home, RunId, Takeover};
use tokio::signal::unix::{SignalKind, signal};

use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// A run that was started with --via, or by `delegate`
    run: String,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<ExitCode, Error> {
    let mut client = super::starting_client(home.clone(), "takeover");
    let run = client.call(Get { run: arguments.run }).await?.summary.run_id;
    let lock = lock(&home, &run)?;
    let Handover { program, args, workdir, env } =
        client.call(Takeover { run: run.to_string(), env: Env::capture() }).await?;
    terminal::aside(&format!("run {run} starts no turn until you leave {}", program.display()));
    let failed = |error| Error::new(ErrorCode::Internal, format!("cannot run {}: {error}", program.display()));
    // The terminal's keys are meant for the agent, and lev has to outlive it.
    let _keys = [signal(SignalKind::interrupt()).map_err(failed)?, signal(SignalKind::quit()).map_err(failed)?];
    let mut terminate = signal(SignalKind::terminate()).map_err(failed)?;
    let mut command = tokio::process::Command::new(&program);
    let mut agent = command.args(args).current_dir(workdir).env_clear().envs(env.0).spawn().map_err(failed)?;
    let status = loop {
        tokio::select! {
            status = agent.wait() => break status.map_err(failed)?,
            _ = terminate.recv() => {
                // It has not been waited for, so its pid is still its own.
                let pid = agent.id().and_then(|pid| rustix::process::Pid::from_raw(pid.cast_signed()));
                let _ = pid.map(|pid| rustix::process::kill_process(pid, rustix::process::Signal::TERM));
            }
        }
    };
    drop(lock);
    Ok(ExitCode::from(status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(1)))
}

fn lock(home: &Home, run: &RunId) -> Result<File, Error> {
    let path = home.takeover_lock(run);
    let failed = |error| Error::new(ErrorCode::Storage, format!("cannot lock {}: {error}", path.display()));
    let file = File::create(&path).map_err(failed)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::Error(error)) => Err(failed(error)),
        Err(TryLockError::WouldBlock) => {
            Err(Error::new(ErrorCode::WrongState, format!("run {run} is already taken over"))
                .with_hint("leave the agent in the other terminal first"))
        }
    }
}
