//! The `lev` binary: arguments in, terminal output out.

mod browser;
mod commands;
mod examples;
mod fleet_flag;
mod help;
#[cfg(test)]
mod reference;
mod terminal;
mod text_input;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use lev_protocol::{Error, ErrorCode, Home};

use commands::{
    agent_client, backup, chat, compact, completions, configure, create, daemon, dash, demo, diff, doctor, erase,
    events, export, fleet, fork, inspect, install, join, land, list, logs, mcp, models, open, ps, report, respond,
    result, rules, run, schedule, search, serve, setup, steer, takeover, trust, undo, usage, validate, web,
};
use terminal::progress;

/// A host for LLM agents. One daemon owns every run; these commands start, steer, watch and answer them.
#[derive(Parser)]
#[command(name = "lev", version, after_help = format!("A run or a request can be named by any unique start of its id.\n{}", fleet_flag::HELP))]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(flatten)]
    chat: chat::Arguments,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    #[command(skip)]
    Chat(chat::Arguments),
    /// Choose a model provider, and prove that it works
    Setup(setup::Arguments),
    /// Give an agent a task
    Run(run::Arguments),
    /// List runs
    Ps(ps::Arguments),
    /// Watch, start and answer runs in a full-screen view
    Dash(dash::Arguments),
    /// Go through what waits for you, or answer one thing
    Respond(respond::Arguments),
    /// Steer a working run, or continue a finished one
    Msg(steer::MessageArguments),
    /// Show or change a run's mode: ask, auto, plan or yolo
    Mode(configure::ModeArguments),
    /// Show or change a run's model
    Model(configure::ModelArguments),
    /// Show a run and follow it, answering its requests in place
    Attach(steer::Target),
    /// Open a hosted agent's conversation in its own interface
    Takeover(takeover::Arguments),
    /// Reach a server in a run's sandbox from this machine
    Open(open::Arguments),
    /// End a run's turn and every command that it started
    #[command(alias = "kill")]
    Cancel(steer::CancelArguments),
    /// Hold a run after its current step
    Pause(steer::Target),
    /// Let a paused or failed run go on, with a new budget if need be
    Resume(steer::ResumeArguments),
    /// Print a run's submitted output, else its last reply
    Result(result::Arguments),
    /// Show what a run has changed
    Diff(diff::Arguments),
    /// Put back the files that a run has changed
    Undo(undo::Arguments),
    /// Merge a run's worktree into its branch, and remove it
    Land(land::Arguments),
    /// Sum up a run's changes, checks, approvals and cost as Markdown
    Report(report::Arguments),
    /// Find runs by the words of their messages, replies and commands
    Search(search::Arguments),
    /// Start runs by the clock
    Schedule(schedule::Arguments),
    /// Sum tokens and cost by day, model and agent
    Usage(usage::Arguments),
    /// Print a run's log
    Logs(logs::Arguments),
    /// Write a run's whole transcript as Markdown or JSON
    Export(export::Arguments),
    /// Show a run's stages, what each has used and the path taken
    Stages(inspect::StagesArguments),
    /// Show a run's context regions
    Context(inspect::ContextArguments),
    /// Replace a run's conversation by a summary
    Compact(compact::Arguments),
    /// Start a new run from a past one's history
    Fork(fork::Arguments),
    /// Delete finished runs, with their history and files
    Rm(erase::RemoveArguments),
    /// Delete the runs that ended long ago
    Prune(erase::PruneArguments),
    /// Copy the journal to a file, also while runs work
    Backup(backup::Arguments),
    /// Let a project use the hooks, servers and rules that it brings
    Trust(trust::Arguments),
    /// List, try and keep the rules on what runs unasked
    Rules(rules::Arguments),
    /// Print the event bus as JSON lines
    Events(events::Arguments),
    /// Start a new agent from a template
    Create(create::Arguments),
    /// Check an agent's blueprint and scripts, and run nothing
    Validate(validate::Arguments),
    /// List the agents that can be run by name
    List(list::Arguments),
    /// Install an agent, to run it by name from any folder
    Add(install::AddArguments),
    /// Delete an agent that `lev add` installed
    Remove(install::RemoveArguments),
    /// Make a fleet of machines on PostgreSQL, and look after it
    Fleet(fleet::Arguments),
    /// Have this machine take runs from a fleet
    Join(join::Arguments),
    /// Start a fleet's run again, from its last push
    Retry(fleet::RetryArguments),
    /// Run the daemon in the foreground, or manage it
    Daemon(daemon::Arguments),
    /// Watch and answer every run from a browser or a phone
    Web(web::Arguments),
    /// Serve an editor over the Agent Client Protocol
    AgentClient(agent_client::Arguments),
    /// Serve the runs over HTTP, for chat, A2A and AG-UI clients
    Serve(serve::Arguments),
    /// Add, list, test or remove MCP servers, and log in to them
    Mcp(mcp::Arguments),
    /// List the models that can be reached
    Models(models::Arguments),
    /// Check the config, the daemon, the providers and the sandbox
    Doctor(doctor::Arguments),
    /// Watch an agent fix a failing test in a temporary project
    Demo(demo::Arguments),
    /// Print the script that has your shell complete these commands
    Completions(completions::Arguments),
    #[command(name = lev_client::launch::SUBCOMMAND, hide = true)]
    Launch { socket: Option<PathBuf> },
}

fn main() -> ExitCode {
    let internal = |error: std::io::Error| Error::new(ErrorCode::Internal, error.to_string());
    // This comes before the parser, because it is started for every command that an agent runs.
    if let Some(role) = supervisor_role() {
        return lev_process::supervisor::main(&role)
            .map_or_else(|error| fail(&internal(error)), |()| ExitCode::SUCCESS);
    }
    let (fleet, arguments) = parse();
    let command = arguments.command.unwrap_or(Command::Chat(arguments.chat));
    let home = fleet_flag::home_for(fleet.as_deref(), &command);
    let outcome = match command {
        Command::Launch { socket } => home.and_then(|home| {
            lev_client::launch::detach(&home, socket.as_deref()).map(|()| ExitCode::SUCCESS).map_err(internal)
        }),
        Command::Completions(arguments) => {
            completions::main(&Arguments::command(), &arguments);
            Ok(ExitCode::SUCCESS)
        }
        command => runtime(&command).map_err(internal).and_then(|runtime| {
            progress::wait_for(first_wait(&command));
            let outcome = runtime.block_on(progress::shown(dispatch(home?, command)));
            // Neither a blocked read of standard input nor a daemon's work in flight is waited for.
            std::mem::forget(runtime);
            outcome
        }),
    };
    outcome.unwrap_or_else(|error| fail(&error))
}

fn fail(error: &Error) -> ExitCode {
    terminal::report(error);
    ExitCode::from(match error.code {
        ErrorCode::BadArgument => 2,
        ErrorCode::NoDaemon | ErrorCode::Unreachable => 3,
        _ => 1,
    })
}

/// The role in which the daemon has started this process, if it has.
fn supervisor_role() -> Option<String> {
    let mut words = std::env::args_os().skip(1);
    if words.next()? != lev_process::supervisor::SUBCOMMAND {
        return None;
    }
    Some(words.next().unwrap_or_default().to_string_lossy().into_owned())
}

/// The command line with all that its help shows.
fn with_help() -> clap::Command {
    examples::added(help::grouped(Arguments::command()), "")
}

/// Returns the fleet that the command is about, if any, and the rest of the command line.
fn parse() -> (Option<String>, Arguments) {
    let mut words = std::env::args_os().collect();
    let fleet = fleet_flag::take(&mut words);
    let words = run::spell_out_inputs(words.into_iter(), fleet.is_some());
    // Only help needs the groups and the examples.
    let arguments = Arguments::try_parse_from(&words).unwrap_or_else(|error| {
        if error.get(ContextKind::InvalidArg) == Some(&ContextValue::String("--fleet".into())) {
            Arguments::command().error(ErrorKind::UnknownArgument, fleet_flag::HELP).exit();
        }
        if let Some(ContextValue::String(task)) = error.get(ContextKind::InvalidSubcommand)
            && words.get(1).is_some_and(|first| first == task.as_str() && task.contains(' '))
        {
            let task = lev_config::setup::shell_quoted(&lev_protocol::text::inert(task));
            let advice = format!("that is no command; `lev` alone opens a chat, or give a task: lev run -t {task}");
            Arguments::command().error(ErrorKind::InvalidSubcommand, advice).exit();
        }
        let matches = with_help().get_matches_from(&words);
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    });
    (fleet, arguments)
}

/// What a command is waiting for if it stays silent, until it says otherwise.
fn first_wait(command: &Command) -> Option<&'static str> {
    Some(match command {
        Command::Demo(arguments) if arguments.web => return None,
        Command::Demo(_) | Command::Fork(_) => "starting the run",
        Command::Cancel(_) => "waiting for the run's commands to end",
        Command::Doctor(_) | Command::Models(_) => "asking the providers",
        Command::Export(_) | Command::Diff(_) | Command::Report(_) => "reading the run",
        Command::Fleet(_) | Command::Retry(_) => "waiting for the database",
        Command::Daemon(arguments) if !arguments.serves() => "waiting for the daemon",
        Command::Attach(_)
        | Command::Compact(_)
        | Command::Context(_)
        | Command::Mode(_)
        | Command::Model(_)
        | Command::Msg(_)
        | Command::Pause(_)
        | Command::Ps(_)
        | Command::Resume(_)
        | Command::Search(_)
        | Command::Stages(_)
        | Command::Usage(_) => "waiting for the daemon",
        // The others ask questions, hand the terminal over, go on for good or have nothing to wait for.
        Command::Add(_)
        | Command::AgentClient(_)
        | Command::Backup(_)
        | Command::Chat(_)
        | Command::Completions(_)
        | Command::Create(_)
        | Command::Daemon(_)
        | Command::Dash(_)
        | Command::Events(_)
        | Command::Join(_)
        | Command::Land(_)
        | Command::List(_)
        | Command::Logs(_)
        | Command::Mcp(_)
        | Command::Open(_)
        | Command::Prune(_)
        | Command::Remove(_)
        | Command::Respond(_)
        | Command::Result(_)
        | Command::Rm(_)
        | Command::Rules(_)
        | Command::Run(_)
        | Command::Schedule(_)
        | Command::Serve(_)
        | Command::Setup(_)
        | Command::Takeover(_)
        | Command::Trust(_)
        | Command::Undo(_)
        | Command::Validate(_)
        | Command::Web(_)
        | Command::Launch { .. } => return None,
    })
}

/// Only the daemon, the console and `lev join` get more than one thread.
fn runtime(command: &Command) -> std::io::Result<tokio::runtime::Runtime> {
    let serves = match command {
        Command::Daemon(arguments) => arguments.serves(),
        Command::Demo(arguments) => arguments.web,
        other => matches!(other, Command::Web(_) | Command::Join(_)),
    };
    let mut builder = if serves {
        tokio::runtime::Builder::new_multi_thread()
    } else {
        tokio::runtime::Builder::new_current_thread()
    };
    builder.max_blocking_threads(48).thread_keep_alive(Duration::from_secs(1)).enable_all().build()
}

async fn dispatch(home: Home, command: Command) -> Result<ExitCode, Error> {
    let done = match command {
        Command::Chat(arguments) => return chat::main(home, arguments).await,
        Command::Run(arguments) => return run::main(home, arguments).await,
        Command::Attach(arguments) => return steer::attach(home, arguments).await,
        Command::Takeover(arguments) => return takeover::main(home, arguments).await,
        Command::Open(arguments) => open::main(home, arguments).await,
        Command::Demo(arguments) => return demo::main(home, arguments).await,
        Command::Doctor(arguments) => return doctor::main(home, arguments).await,
        Command::Fork(arguments) => return fork::main(home, arguments).await,
        Command::Rm(arguments) => erase::remove(home, arguments).await,
        Command::Prune(arguments) => erase::prune(home, arguments).await,
        Command::Backup(arguments) => backup::main(&home, &arguments),
        Command::Rules(arguments) => rules::main(home, arguments).await,
        Command::Trust(arguments) => trust::main(home, arguments).await,
        Command::Setup(arguments) => setup::main(home, arguments).await,
        Command::Export(arguments) => export::main(home, arguments).await,
        Command::Models(arguments) => models::main(home, arguments).await,
        Command::Serve(arguments) => serve::main(home, arguments).await,
        Command::Web(arguments) => web::main(home, arguments).await,
        Command::Dash(arguments) => dash::main(home, arguments).await,
        Command::Ps(arguments) => ps::main(home, arguments).await,
        Command::Respond(arguments) => respond::main(home, arguments).await,
        Command::Msg(arguments) => steer::message(home, arguments).await,
        Command::Mode(arguments) => configure::mode(home, arguments).await,
        Command::Model(arguments) => configure::model(home, arguments).await,
        Command::Cancel(arguments) => steer::cancel(home, arguments).await,
        Command::Pause(arguments) => steer::pause(home, arguments).await,
        Command::Resume(arguments) => steer::resume(home, arguments).await,
        Command::Result(arguments) => result::main(home, arguments).await,
        Command::Diff(arguments) => diff::main(home, arguments).await,
        Command::Undo(arguments) => return undo::main(home, arguments).await,
        Command::Land(arguments) => return land::main(home, arguments).await,
        Command::Report(arguments) => return report::main(home, arguments).await,
        Command::Search(arguments) => return search::main(home, arguments).await,
        Command::Schedule(arguments) => return schedule::main(home, arguments).await,
        Command::Usage(arguments) => usage::main(home, arguments).await,
        Command::Logs(arguments) => logs::main(home, arguments).await,
        Command::Stages(arguments) => inspect::stages(home, arguments).await,
        Command::Context(arguments) => inspect::context(home, arguments).await,
        Command::Compact(arguments) => compact::main(home, arguments).await,
        Command::Events(arguments) => events::main(home, arguments).await,
        Command::Fleet(arguments) => fleet::main(home, arguments).await,
        Command::Join(arguments) => join::main(home, arguments).await,
        Command::Retry(arguments) => fleet::retry(home, arguments).await,
        Command::Daemon(arguments) => daemon::main(home, arguments).await,
        Command::AgentClient(arguments) => agent_client::main(home, arguments).await,
        Command::Create(arguments) => create::main(&arguments),
        Command::Validate(arguments) => validate::main(&home, &arguments),
        Command::List(arguments) => list::main(&home, &arguments),
        Command::Add(arguments) => install::add(&home, &arguments),
        Command::Remove(arguments) => install::remove(&home, &arguments),
        Command::Mcp(arguments) => mcp::main(&home, arguments).await,
        Command::Completions(_) | Command::Launch { .. } => {
            unreachable!("these run before there is a runtime")
        }
    };
    done.map(|()| ExitCode::SUCCESS)
}

/// For property tests, so that they do the same each time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
