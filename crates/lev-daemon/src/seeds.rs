//! Reads what a blueprint's regions start with.
//!
//! Invariant: a seed changes nothing and asks no one. So it needs no record, and a spawn that is sent again may repeat it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use lev_blueprint::tools::SHELL;
use lev_blueprint::{Seed, SeedCall};
use lev_core::{Action, Clearance, Review, Rights, Run, ToolCall};
use lev_process::sandbox::Confinement;
use lev_protocol::text::excerpt;
use lev_protocol::{CallId, CallResult, CallStatus, Env, Error, ErrorCode};
use lev_tools::{PreparedCall, SeedText, Workspace};
use serde_json::{Value, json};

use crate::tools::{self, Tool};
use crate::world::{World, blocking};

/// The most of one file, command or tool that is read into a region.
const MAX_SEED_BYTES: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

struct Sower<'a> {
    world: &'a Arc<World>,
    run: &'a Run,
    env: &'a Env,
    rights: Arc<Rights>,
    workspace: Workspace,
    sandbox: Option<Confinement>,
}

/// Why a part of a seed is missing.
struct Gap {
    what: String,
    why: String,
    /// It is normal for it to be missing, so no one is told.
    is_usual: bool,
}

/// Each region with a `wanted` seed, and its text. A part that fails is passed over, unless its region is required.
pub(crate) async fn gather(
    world: &Arc<World>,
    run: &Run,
    folder: Option<&Path>,
    env: &Env,
    wanted: impl Fn(&Seed) -> bool,
    warnings: &mut Vec<String>,
) -> Result<Vec<(String, String)>, Error> {
    let settings = world.config.last_good().map(|config| config.settings(run.launch())).unwrap_or_default();
    // There is no run yet in whose folder a long result could be kept.
    let workspace = Workspace { results: PathBuf::from("/dev/null"), editor: None, ..world.workspace(run) };
    let sandbox = run.is_confined().then(|| crate::sandbox::confinement(world, run, env)).transpose()?;
    let sower = Sower { sandbox, world, run, env, rights: Arc::new(run.rights(Some(&settings))), workspace };
    let secrets = crate::secrets::of(world, env);
    let mut seeds = Vec::new();
    for (name, region) in &run.blueprint().context.regions {
        let mut text = String::new();
        for part in sower.sow(region.seed.as_ref().filter(|seed| wanted(seed)), folder).await? {
            let Gap { what, why, is_usual } = match part {
                Ok(part) => {
                    text.push_str(&part.text);
                    warnings.extend(part.flaw);
                    continue;
                }
                Err(gap) => gap,
            };
            let message = format!("cannot read {what} into region `{name}`: {why}");
            if region.required {
                return Err(Error::new(ErrorCode::BadBlueprint, message));
            }
            warnings.extend((!is_usual).then_some(message));
        }
        secrets.mask(&mut text);
        seeds.extend((!text.trim().is_empty()).then(|| (name.clone(), text)));
    }
    Ok(seeds)
}

fn flawless(text: String) -> SeedText {
    SeedText { text, flaw: None }
}

fn headed(name: &str, text: &str) -> String {
    format!("--- {name} ---\n{}\n", text.trim_end())
}

impl Sower<'_> {
    async fn sow(&self, seed: Option<&Seed>, folder: Option<&Path>) -> Result<Vec<Result<SeedText, Gap>>, Error> {
        Ok(match seed {
            Some(Seed::Literal { literal }) => vec![Ok(flawless(literal.clone()))],
            Some(Seed::Files { files }) => self.read_files(files.clone(), folder).await?,
            Some(Seed::Command { command }) => vec![self.run_command(command).await.map(flawless)],
            Some(seed @ (Seed::Tools { .. } | Seed::Tool { .. })) => {
                let mut parts = Vec::new();
                for call in seed.calls() {
                    let gap = |why| Gap { what: format!("the tool {}", call.name()), why, is_usual: false };
                    parts
                        .push(self.call_tool(call).await.map(|text| flawless(headed(call.name(), &text))).map_err(gap));
                }
                parts
            }
            Some(Seed::Caller(_) | Seed::Named { .. } | Seed::Other(_)) | None => Vec::new(),
        })
    }

    async fn read_files(&self, files: Vec<String>, folder: Option<&Path>) -> Result<Vec<Result<SeedText, Gap>>, Error> {
        let workspace = self.workspace.clone();
        let own = folder.map(|it| Workspace { workdir: it.to_owned(), ..workspace.clone() });
        let allowed = self.rights.seed_files();
        let read = move |file: &String| {
            let gap = |why, is_usual| Gap { what: file.clone(), why, is_usual };
            let beside = file.strip_prefix("blueprint:").zip(own.as_ref());
            let (path, folder) = beside.unwrap_or((file, &workspace));
            // An installed blueprint's own files are part of it, but one in the workdir could name any file there.
            if beside.is_none() || workspace.holds(&folder.workdir) {
                allowed.clone().map_err(|why| gap(why, false))?;
            }
            let seed = folder.read_seed(path, MAX_SEED_BYTES);
            let seed = seed.map_err(|error| gap(error.to_string(), error.kind() == std::io::ErrorKind::NotFound))?;
            Ok(SeedText { text: headed(path, &seed.text), flaw: seed.flaw.map(|flaw| format!("{path}: {flaw}")) })
        };
        blocking(move || files.iter().map(read).collect()).await
    }

    async fn run_command(&self, command: &str) -> Result<String, Gap> {
        let gap = |why, is_usual| Gap { what: format!("the output of `{}`", excerpt(command, 80)), why, is_usual };
        if self.run.launch().no_seed_commands {
            return Err(gap("--no-seed-commands is set".into(), true));
        }
        let (_, action) = self.review(SHELL, json!({ "command": command })).await.map_err(|why| gap(why, false))?;
        self.rights.seed_command(&action).map_err(|why| gap(why, false))?;
        let quiet = call(SHELL, &json!({ "command": format!("exec 2>/dev/null\n{command}") }));
        // `git ls-files` fails wherever there is no repository.
        self.output_of(quiet, action).await.map_err(|why| gap(why, true))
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
        if !self.run.only_reads(name) && self.run.blueprint().script(name).is_none() {
            return Err("a seed can call only scripts and the built-in tools that read".into());
        }
        let arguments = match wanted {
            SeedCall::Name(_) => json!({}),
            SeedCall::WithArguments { args, .. } => Value::Object(args.clone()),
        };
        let (call, action) = self.review(name, arguments).await?;
        self.rights.unasked(name, &action)?;
        self.carry_out(call, action).await
    }

    async fn review(&self, tool: &str, arguments: Value) -> Result<(ToolCall, Action), String> {
        let call = call(tool, &arguments);
        match Tool::of(self.run, tool).review(self.workspace.clone(), self.sandbox.clone(), call.clone()).await {
            Review::Action(action) => Ok((call, action)),
            Review::Invalid(why) => Err(why),
            Review::Question { .. } | Review::Output(..) | Review::Plan(_) => Err("it has nothing to give".into()),
        }
    }

    async fn carry_out(&self, call: ToolCall, action: Action) -> Result<String, String> {
        let tool = Tool::of(self.run, &call.tool);
        let prepared = self.prepare(call, action, self.env);
        let host = tools::host(self.world, self.env, Arc::clone(&self.rights), true);
        let result = tool.run(prepared, host, tokio::time::sleep(TIMEOUT), |_| {}).await;
        if result.status == CallStatus::Completed { Ok(result.text) } else { Err(describe_failure(&result)) }
    }

    fn prepare(&self, call: ToolCall, action: Action, env: &Env) -> PreparedCall {
        let clearance = Clearance { call, paths: action.preview.paths, stamp: None, seen_files: Arc::default() };
        PreparedCall {
            workspace: self.workspace.clone(),
            max_result_bytes: MAX_SEED_BYTES,
            ..tools::prepare(self.world, self.run, clearance, env, self.sandbox.clone())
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

fn call(tool: &str, arguments: &Value) -> ToolCall {
    ToolCall {
        id: CallId(0),
        wire_id: String::new(),
        tool: tool.into(),
        arguments: arguments.to_string(),
        sealed: None,
    }
}
