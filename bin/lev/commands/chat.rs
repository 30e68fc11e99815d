//! `lev` with no command: a conversation in this folder.
//!
//! The chat is a thin client of one run. `feed` brings the run's events, which `conversation` turns into rows, and
//! `worker` makes the requests. Keys and updates change a [`Chat`], and `screen` prints what is finished once, above a
//! small live area that it draws again and again.
//!
//! Invariant: the loop never waits for the daemon, and with nothing happening it sleeps with no timer set.

mod calls;
mod completion;
mod conversation;
mod dialog;
mod editor;
mod feed;
mod file_index;
mod history;
mod keys;
mod live_area;
mod mentions;
mod project;
mod reply;
mod screen;
mod scrollback;
mod session;
mod slash;
mod state;
mod worker;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use lev_client::Client;
use lev_dash::sleep_until;
use lev_protocol::{Env, Error, ErrorCode, Home, RunSummary, Spawn};

use super::configure::ModeFlag;
use super::{RunFlags, absolute, starting_client, usage};
use crate::terminal::{self, progress};
use project::{Project, SandboxChoice};
use screen::{Input, Screen};
use session::Session;
use state::Chat;

/// The least time between two frames that draw the daemon's updates. A key is drawn at once.
const FRAME_TIME: Duration = Duration::from_millis(30);

#[derive(clap::Args)]
#[group(id = "chat")]
#[command(
    next_help_heading = "For the chat, which lev opens when it is given no command",
    mut_arg("output_format", |flag| flag.hide(true)),
    mut_arg("output_instructions", |flag| flag.hide(true)),
    mut_arg("output_schema", |flag| flag.hide(true))
)]
pub struct Arguments {
    /// Continue the last chat in this folder
    #[arg(short = 'c', long = "continue")]
    continues: bool,
    /// An agent's name, folder or file [default: ./agent.leviath, else the bundled coder]
    #[arg(long)]
    agent: Option<String>,
    /// Work in a new git worktree, on a branch of the chat's own
    #[arg(long)]
    worktree: bool,
    #[command(flatten)]
    mode_flag: ModeFlag,
    #[command(flatten)]
    run_flags: RunFlags,
}

impl Arguments {
    /// Whether any flag describes a new run.
    fn has_run_flags(&self) -> bool {
        self.agent.is_some() || self.worktree || self.mode_flag.mode.is_some() || self.run_flags != RunFlags::default()
    }
}

pub async fn main(home: Home, arguments: Arguments) -> Result<ExitCode, Error> {
    if !screen::is_available() {
        return refuse_without_terminal(&arguments);
    }
    let folder = absolute(".".as_ref())?;
    let mut client = starting_client(home.clone(), "chat");
    if arguments.continues {
        if arguments.has_run_flags() {
            let error = usage("--continue cannot change a chat's agent, model, rights or budget");
            return Err(error.with_hint("inside the chat, /model, /mode and /resume change them"));
        }
        let run = session::last_in(&mut client, &folder).await?;
        return attach(home, run).await;
    }

    let mut template = Spawn {
        workdir: folder,
        worktree: arguments.worktree,
        mode: arguments.mode_flag.mode,
        env: Env::capture(),
        ..arguments.run_flags.into_spawn(arguments.agent)?
    };
    let project = Project::of(&home, &template.workdir);
    let choice = project.choose_sandbox(&mut template);

    progress::wait_for(Some("waiting for the daemon"));
    session::discard_abandoned(&mut client, &template.workdir).await?;
    progress::wait_for(None);
    // From here on no signal ends the process, so a run that stays unused is always deleted.
    let screen = Screen::open()?;
    let session = match Session::start(&mut client, &template).await {
        Err(error) if error.code == ErrorCode::NoSandbox && choice == SandboxChoice::Remembered(true) => {
            let error = Error::new(error.code, error.sentence());
            return Err(error.with_hint("`lev --no-sandbox` opens the chat without it, and /sandbox there asks again"));
        }
        outcome => outcome?,
    };
    // A blueprint may ask for a sandbox too.
    let should_ask = choice == SandboxChoice::Open && !session.run.sandbox;
    let mut chat = Chat::new(client, project, template, session, screen.size().columns);
    if should_ask {
        chat.ask_about_sandbox();
    }
    converse(chat, screen).await
}

/// `lev` alone prints the help, as it would for any other missing command.
fn refuse_without_terminal(arguments: &Arguments) -> Result<ExitCode, Error> {
    if arguments.continues || arguments.has_run_flags() {
        let error = usage("the chat needs a terminal for its input and output");
        return Err(error.with_hint("`lev run -t TEXT` and `lev msg` work without one"));
    }
    let help = crate::with_help().render_help();
    terminal::aside(help.to_string().trim_end());
    Ok(ExitCode::from(2))
}

/// Whether the run was started as a chat, and this terminal can show one.
pub fn can_show(run: &RunSummary) -> bool {
    session::is_chat(run) && screen::is_available()
}

/// Returns to a chat.
pub async fn attach(home: Home, run: RunSummary) -> Result<ExitCode, Error> {
    let mut client = starting_client(home.clone(), "chat");
    let mut template = session::template_of(&run);
    let project = Project::of(&home, &template.workdir);
    project.choose_sandbox(&mut template);
    let session = Session::of(&mut client, run).await?;
    progress::wait_for(None);
    let screen = Screen::open()?;
    let chat = Chat::new(client, project, template, session, screen.size().columns);
    converse(chat, screen).await
}

/// Runs the chat until the user leaves.
async fn converse(mut chat: Chat, mut screen: Screen) -> Result<ExitCode, Error> {
    let outcome = run_loop(&mut chat, &mut screen).await;
    chat.leave().await;
    // A terminal that has closed takes nothing more, and that is no failure.
    if screen.draw(&chat.conversation.scrollback.take(), Vec::new()).is_ok() {
        outcome?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn run_loop(chat: &mut Chat, screen: &mut Screen) -> Result<(), Error> {
    let mut warnings = lev_client::warnings::divert();
    let mut drawn_at = Instant::now();
    let mut frame_due = Some(drawn_at);
    while !chat.should_leave {
        chat.conversation.scrollback.width = screen.size().columns;
        // Keys that come in a burst share a frame.
        if frame_due.is_some_and(|due| due <= Instant::now()) && !screen.has_input() {
            let prepared_at = Instant::now();
            let live_rows = live_area::rows(chat, screen.size(), prepared_at);
            screen.draw(&chat.conversation.scrollback.take(), live_rows)?;
            drawn_at = Instant::now();
            frame_due = chat.frame_was_drawn(prepared_at, drawn_at);
        }
        let next_frame = drawn_at + FRAME_TIME;
        let due_after_update = frame_due.map_or(next_frame, |due| due.min(next_frame));
        tokio::select! {
            biased;
            input = screen.next() => {
                match input? {
                    Input::Key(key, at) => keys::press(chat, key, at),
                    Input::Paste(text, at) => keys::paste(chat, &text, at),
                    Input::Redraw => {}
                    Input::Wiped => chat.show_dialog_again(),
                    Input::End => break,
                }
                // That time has passed, so the frame is drawn at once.
                frame_due = Some(drawn_at);
            }
            () = sleep_until(frame_due) => {}
            Some(warning) = warnings.recv() => {
                chat.conversation.scrollback.warn(&warning);
                frame_due = Some(due_after_update);
            }
            () = chat.take_next_update() => frame_due = Some(due_after_update),
        }
    }
    Ok(())
}

/// A client for requests that the user has not asked for, which must not undo a `lev daemon stop`.
fn passive_client(client: &Client) -> Client {
    super::client(client.link().home.clone(), "chat")
}
