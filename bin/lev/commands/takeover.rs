//! `lev takeover`.

use std::fs::{File, TryLockError};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use lev_protocol::{Env, Error, ErrorCode, Get, Handover, Home, RunId, Takeover};
use rustix::process::{Pid, Signal, kill_process};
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
    let mut hangup = signal(SignalKind::hangup()).map_err(failed)?;
    let mut command = tokio::process::Command::new(&program);
    let mut agent = command.args(args).current_dir(workdir).env_clear().envs(env.0).spawn().map_err(failed)?;

    let status = loop {
        let passed_on = tokio::select! {
            status = agent.wait() => break status.map_err(failed)?,
            _ = terminate.recv() => Signal::TERM,
            _ = hangup.recv() => Signal::HUP,
        };
        // It has not been waited for, so its pid is still its own.
        if let Some(pid) = agent.id().and_then(|pid| Pid::from_raw(pid.cast_signed())) {
            let _ = kill_process(pid, passed_on);
        }
    };
    drop(lock);
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1)))
}

/// Locks the run's takeover file, which keeps the daemon from starting a turn.
fn lock(home: &Home, run: &RunId) -> Result<File, Error> {
    let path = home.takeover_lock(run);
    let failed = |error| Error::new(ErrorCode::Storage, format!("cannot lock {}: {error}", path.display()));
    let file = File::create(&path).map_err(failed)?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(failed(error)),
            // Only the daemon shares the lock, for the moment in which it looks at it.
            Err(TryLockError::WouldBlock) if file.try_lock_shared().is_ok() => file.unlock().map_err(failed)?,
            Err(TryLockError::WouldBlock) => {
                return Err(Error::new(ErrorCode::WrongState, format!("run {run} is already taken over"))
                    .with_hint("leave the agent in the other terminal first"));
            }
        }
    }
}
