//! Reads what a blueprint's regions start with.
//!
//! Invariant: a seed changes nothing and asks no one. So it needs no record, and a spawn that is sent again may repeat
//! it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use lev_blueprint::tools::{READ_FILE, READ_FILES, SHELL};
use lev_blueprint::{Seed, SeedCall};
use lev_core::{Action, Clearance, Review, Rights, Run, ToolCall, ToolKind, Toolbox};
use lev_process::sandbox::Confinement;
use lev_protocol::text::excerpt;
use lev_protocol::{CallResult, CallStatus, Env, Error, ErrorCode};
use lev_tools::files::Hints;
use lev_tools::{PreparedCall, SeedText, Workspace};
use serde_json::{Value, json};

use super::secrets;
use super::tools::{self, HostUse, OwnTool};
use crate::services::Services;
use crate::services::threads::blocking;

/// The most of one file, command or tool that is read into a region.
const MAX_SEED_BYTES: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

/// Reads files, runs commands and calls tools for seeds, with the rights and the sandbox of one run.
struct SeedLoader<'a> {
    services: &'a Services,
    run: &'a Run,
    env: &'a Env,
    rights: Arc<Rights>,
    workspace: Workspace,
    sandbox: Option<Confinement>,
}

/// The text of one file, command or tool call of a seed.
type SeedPart = Result<SeedText, MissingPart>;

/// A part of a seed that could not be read.
struct MissingPart {
    what: String,
    why: String,
    /// It is normal for it to be missing, so no one is told.
    is_expected: bool,
}

/// Returns the name and text of each region whose seed is `wanted`. `folder` is the blueprint's. A part that fails is
/// passed over, unless its region is required.
pub(crate) async fn load(
    services: &Services,
    run: &Run,
    folder: Option<&Path>,
    env: &Env,
    wanted: impl Fn(&Seed) -> bool,
    warnings: &mut Vec<String>,
) -> Result<Vec<(String, String)>, Error> {
    let loader = SeedLoader::new(services, run, env)?;
    let secrets = secrets::of(&services.config, env);
    let mut seeds = Vec::new();
    for (name, region) in &run.blueprint().context.regions {
        let Some(seed) = region.seed.as_ref().filter(|seed| wanted(seed)) else { continue };
        let mut text = String::new();
        for part in loader.load(seed, folder).await? {
            match part {
                Ok(part) => {
                    text.push_str(&part.text);
                    warnings.extend(part.flaw);
                }
                Err(MissingPart { what, why, is_expected }) => {
                    let message = format!("cannot read {what} into region `{name}`: {why}");
                    if region.required {
                        return Err(Error::new(ErrorCode::BadBlueprint, message));
                    }
                    if !is_expected {
                        warnings.push(message);
                    }
                }
            }
        }
        secrets.mask(&mut text);
        if !text.trim().is_empty() {
            seeds.push((name.clone(), text));
        }
    }
    Ok(seeds)
}

fn whole_text(text: String) -> SeedText {
    SeedText { text, flaw: None }
}

fn with_heading(name: &str, text: &str) -> String {
    format!("--- {name} ---\n{}\n", text.trim_end())
}

impl<'a> SeedLoader<'a> {
    fn new(services: &'a Services, run: &'a Run, env: &'a Env) -> Result<Self, Error> {
        let settings = services.config.last_good().map(|config| config.settings(run.launch())).unwrap_or_default();
        // There is no run yet in whose folder a long result could be kept.
        let workspace = Workspace { results: PathBuf::from("/dev/null"), editor: None, ..services.workspaces.of(run) };
        let sandbox = services.sandbox.confinement_if_any(run, env)?;
        Ok(Self { services, run, env, rights: Arc::new(run.rights(&settings)), workspace, sandbox })
    }

    async fn load(&self, seed: &Seed, folder: Option<&Path>) -> Result<Vec<SeedPart>, Error> {
        Ok(match seed {
            Seed::Literal { literal } => vec![Ok(whole_text(literal.clone()))],
            Seed::Files { files } => self.read_files(files.clone(), folder).await?,
            Seed::Command { command } => vec![self.run_command(command).await],
            Seed::Tools { .. } | Seed::Tool { .. } => {
                let mut parts = Vec::new();
                for call in seed.calls() {
                    let name = call.name();
                    parts.push(match self.call_tool(call).await {
                        Ok(text) => Ok(whole_text(with_heading(name, &text))),
                        Err(why) => Err(MissingPart { what: format!("the tool {name}"), why, is_expected: false }),
                    });
                }
                parts
            }
            // Instructions are read at the start of each turn.
            Seed::Instructions { .. } | Seed::Caller(_) | Seed::Named { .. } | Seed::Other(_) => Vec::new(),
        })
    }

    async fn read_files(&self, files: Vec<String>, folder: Option<&Path>) -> Result<Vec<SeedPart>, Error> {
        let workspace = self.workspace.clone();
        let blueprints = folder.map(|folder| Workspace { workdir: folder.to_owned(), ..workspace.clone() });
        let may_read_workdir = self.rights.seed_files();
        let read = move |file: &String| {
            let missing = |why, is_expected| MissingPart { what: file.clone(), why, is_expected };
            let (path, source, reads_workdir) = match (file.strip_prefix("blueprint:"), &blueprints) {
                // An installed blueprint's own files are part of it, but one in the workdir could name any file there.
                (Some(path), Some(blueprints)) => (path, blueprints, workspace.holds(&blueprints.workdir)),
                _ => (file.as_str(), &workspace, true),
            };
            if reads_workdir && let Err(why) = &may_read_workdir {
                return Err(missing(why.clone(), false));
            }
            match source.read_seed(path, MAX_SEED_BYTES) {
                Ok(SeedText { text, flaw }) => {
                    Ok(SeedText { text: with_heading(path, &text), flaw: flaw.map(|flaw| format!("{path}: {flaw}")) })
                }
                Err(error) => Err(missing(error.to_string(), error.kind() == ErrorKind::NotFound)),
            }
        };
        blocking(move || files.iter().map(read).collect()).await
    }

    async fn run_command(&self, command: &str) -> SeedPart {
        let missing = |why, is_expected| MissingPart {
            what: format!("the output of `{}`", excerpt(command, 80)),
            why,
            is_expected,
        };
        if self.run.launch().no_seed_commands {
            return Err(missing("--no-seed-commands is set".into(), true));
        }
        let written = tool_call(SHELL, &json!({ "command": command }));
        let action = self.review(OwnTool::Local, written).await.map_err(|why| missing(why, false))?;
        self.rights.seed_command(&action).map_err(|why| missing(why, false))?;

        let quiet = tool_call(SHELL, &json!({ "command": format!("exec 2>/dev/null\n{command}") }));
        // A failure is expected: `git ls-files` fails wherever there is no repository.
        let output = self.output_of(quiet, action).await.map_err(|why| missing(why, true))?;
        Ok(whole_text(output))
    }

    /// Runs a permitted `shell` call, and gives what its command printed.
    async fn output_of(&self, call: ToolCall, action: Action) -> Result<String, String> {
        let workdir = self.workspace.workdir.clone();
        let own_env = self.env.clone();
        let inert = blocking(move || lev_tools::git::inert_variables(&workdir, &own_env)).await;
        let mut env = self.env.clone();
        env.0.extend(inert.map_err(|error| error.message)?);

        let prepared = self.prepare(call, action, &env);
        match lev_tools::run_command(prepared, tokio::time::sleep(TIMEOUT), |_| {}).await {
            Ok(command) if command.ending.status() == CallStatus::Completed => Ok(command.output),
            Ok(command) => Err(describe_failure(&command.to_call_result())),
            Err(not_run) => Err(describe_failure(&not_run)),
        }
    }

    async fn call_tool(&self, wanted: &SeedCall) -> Result<String, String> {
        let name = wanted.name();
        let kind = Toolbox::of_blueprint(self.run.blueprint()).resolve(name);
        let is_for_seeds = kind.only_reads() || matches!(kind, ToolKind::Script(_));
        let tool = match OwnTool::of(kind) {
            Some(tool) if is_for_seeds => tool,
            Some(_) | None => return Err("a seed can call only scripts and the built-in tools that read".into()),
        };
        let mut arguments = match wanted {
            SeedCall::Name(_) => json!({}),
            SeedCall::WithArguments { args, .. } => Value::Object(args.clone()),
        };
        if [READ_FILE, READ_FILES].contains(&name) {
            arguments["plain"] = true.into();
        }
        let call = tool_call(name, &arguments);
        let action = self.review(tool.clone(), call.clone()).await?;
        self.rights.unasked(name, &action)?;

        let prepared = self.prepare(call, action, self.env);
        let host = tools::script_host(&self.services.config, self.env, Arc::clone(&self.rights), HostUse::Seed);
        let result = tool.run(prepared, host, tokio::time::sleep(TIMEOUT), |_| {}).await;
        if result.status == CallStatus::Completed { Ok(result.text) } else { Err(describe_failure(&result)) }
    }

    async fn review(&self, tool: OwnTool, call: ToolCall) -> Result<Action, String> {
        match tool.review(self.workspace.clone(), self.sandbox.clone(), Hints::default(), call).await {
            Review::Action(action) => Ok(action),
            Review::Invalid(why) => Err(why),
            Review::Question { .. } | Review::Output(..) | Review::Plan(_) | Review::Skill(_) => {
                Err("it has nothing to give".into())
            }
        }
    }

    fn prepare(&self, call: ToolCall, action: Action, env: &Env) -> PreparedCall {
        let clearance = Clearance { call, paths: action.preview.paths, stamp: None, seen_files: Arc::default() };
        PreparedCall {
            workspace: self.workspace.clone(),
            max_result_bytes: MAX_SEED_BYTES,
            ..tools::prepare(self.services, self.run, clearance, env, self.sandbox.clone())
        }
    }
}

fn describe_failure(result: &CallResult) -> String {
    // Only the time limit cancels a seed's call.
    if result.status == CallStatus::Cancelled {
        return format!("it took over {} s", TIMEOUT.as_secs());
    }
    excerpt(&result.text, 200)
}

fn tool_call(tool: &str, arguments: &Value) -> ToolCall {
    ToolCall::new(tool, arguments.to_string())
}
