//! Gives a run the user's and the project's own texts: instructions, skills and sub-agents. At the start of a turn it
//! also settles which of the project's servers start, and what the user is asked to trust.

use std::sync::Arc;

use lev_blueprint::tools::{SKILL, SPAWN_AGENT};
use lev_blueprint::{Region, Seed};
use lev_config::Config;
use lev_config::setup::{
    Access, Instructions, Invocation, Locations, Prompts, ServerFile, Settings as SettingsFiles, Subagents, Survey,
    TrustAnswers,
};
use lev_core::{
    Action, ExpansionPart, Guidance, LoadedSkill, Review, Ruleset, Run, Settings, ToolCall, TrustQuestion,
    TrustedServers,
};
use lev_protocol::{CallKind, Env, Error};
use serde::Deserialize;

use super::{rules, secrets};
use crate::services::Services;
use crate::services::threads::blocking;

const BYTES_PER_TOKEN: usize = 4;
/// A list of skills or of sub-agents may take this part of the model's window.
const WINDOW_TOKENS_PER_LISTED_BYTE: u64 = 12;

/// What a turn is to be given, by its blueprint and its rights.
struct Wanted {
    /// The room for instructions, if it takes them.
    instruction_bytes: Option<usize>,
    skills: bool,
    agents: bool,
    /// The user is there to be asked for their trust.
    question: bool,
    room_bytes: usize,
}

/// What the files have for one turn.
#[derive(Default)]
struct Found {
    guidance: Guidance,
    mcp_files: Vec<TrustedServers>,
    question: Option<TrustQuestion>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SkillArguments {
    #[serde(alias = "skill", alias = "command")]
    name: String,
    #[serde(alias = "arguments")]
    args: Option<String>,
}

fn region_for_instructions(run: &Run) -> Option<&Region> {
    let mut regions = run.blueprint().context.regions.values();
    regions.find(|region| region.seed == Some(Seed::Instructions { instructions: true }))
}

/// The guidance for the run's next turn. It also completes `settings`, and adds what the user has yet to be warned of.
pub(super) async fn for_turn(
    services: &Services,
    run: &Run,
    env: &Env,
    window_tokens: u64,
    settings: &mut Settings,
    warnings: &mut Vec<String>,
) -> Result<Arc<Guidance>, Error> {
    let offers = |tool| run.blueprint().stages.values().any(|stage| stage.offers(tool));
    let may_read = run.rights(settings).seed_files();
    let region = region_for_instructions(run);
    let region_bytes = region.map(|region| region.budget_tokens(window_tokens) as usize * BYTES_PER_TOKEN);
    let wanted = Wanted {
        instruction_bytes: if may_read.is_ok() { region_bytes } else { None },
        skills: offers(SKILL) && may_read.is_ok(),
        agents: offers(SPAWN_AGENT),
        question: run.may_ask_about_setup(),
        room_bytes: (window_tokens / WINDOW_TOKENS_PER_LISTED_BYTE) as usize,
    };
    let locations = rules::locations(services, run, env);
    let ruleset = Arc::clone(run.ruleset());
    let answers = rules::trust_answers(&services.store).await?;
    let config = services.config.last_good()?;
    let mut found = blocking(move || Found::read(&wanted, &locations, ruleset, &config, &answers)).await?;

    if region.is_some()
        && let Err(why) = may_read
    {
        found.guidance.warnings.push(format!("the run does without AGENTS.md and the like: {why}"));
    }
    let secrets = secrets::of(&services.config, env);
    for text in [&mut found.guidance.instructions, &mut found.guidance.skills, &mut found.guidance.agents] {
        secrets.mask(text);
    }
    warnings.extend(rules::untold(run, &run.guidance().warnings, &found.guidance.warnings));
    settings.mcp_files = found.mcp_files;
    settings.setup_question = found.question;
    Ok(Arc::new(found.guidance))
}

impl Found {
    /// It blocks on the disk.
    fn read(
        wanted: &Wanted,
        locations: &Locations,
        mut ruleset: Arc<Ruleset>,
        config: &Config,
        answers: &TrustAnswers,
    ) -> Self {
        let mut found = Self::default();
        let server_files = ServerFile::all(locations);
        let mut settings = SettingsFiles::default();
        if wanted.instruction_bytes.is_some() || wanted.skills || wanted.agents || !server_files.is_empty() {
            settings = SettingsFiles::read(locations, Some(config));
            ruleset = Arc::new(settings.ruleset(answers, &ruleset));
        }
        let access = Access::new(locations.clone(), ruleset, answers.clone());
        if wanted.question {
            found.question = answers.question(&Survey::of(locations, Some(config), answers).inventories);
        }
        if let Some(max_bytes) = wanted.instruction_bytes {
            let mut instructions = Instructions::read(&access);
            instructions.fit(max_bytes);
            found.guidance.instructions = instructions.text();
            found.guidance.warnings.extend(instructions.problems);
        }
        if wanted.skills {
            let skills = Prompts::skills(&access);
            found.guidance.skills = skills.listing(&access, wanted.room_bytes);
            found.guidance.folders = skills.folders(&access);
            found.guidance.warnings.extend(skills.problems);
        }
        if wanted.agents {
            let agents = Subagents::read(&access);
            found.guidance.agents = agents.listing(wanted.room_bytes);
            found.guidance.warnings.extend(agents.problems);
        }
        for file in server_files {
            found.add_servers(file, &settings, locations, answers);
        }
        found
    }

    fn add_servers(
        &mut self,
        file: ServerFile,
        settings: &SettingsFiles,
        locations: &Locations,
        answers: &TrustAnswers,
    ) {
        self.guidance.warnings.extend_from_slice(&file.problems);
        let is_off = |name: &&String| settings.files.iter().any(|file| file.disabled_servers.contains(name));
        let names: Vec<_> =
            file.servers.iter().map(|server| &server.name).filter(|name| !is_off(name)).cloned().collect();
        if names.is_empty() {
            return;
        }
        match answers.verdict(&file.inventory(locations)) {
            Some(true) => {
                let folder = file.folder().strip_prefix(&locations.project).unwrap_or(file.folder()).to_owned();
                self.mcp_files.push(TrustedServers { digest: file.digest(), file: file.path, folder, names });
            }
            None if self.question.is_some() => {}
            Some(false) | None => self.guidance.warnings.push(rules::waits_for_trust(&file.path, "servers", locations)),
        }
    }
}

/// Adds to a call of a file tool the instructions for the parts of the project that it touches.
pub(super) async fn add_nested_instructions(services: &Services, run: &Run, env: &Env, action: &mut Action) {
    let is_about_files = action.preview.kind != CallKind::Execute && !action.preview.paths.is_empty();
    if !is_about_files || region_for_instructions(run).is_none() || run.rights(run.settings()).seed_files().is_err() {
        return;
    }
    let locations = rules::locations(services, run, env);
    let access = Access::new(locations, Arc::clone(run.ruleset()), TrustAnswers::default());
    let paths = action.preview.paths.clone();
    let mut found = blocking(move || Instructions::nested(&access, &paths)).await.unwrap_or_default();
    action.warnings = rules::untold(run, &run.guidance().warnings, &std::mem::take(&mut found.problems));
    for mut nested in found.into_nested() {
        secrets::of(&services.config, env).mask(&mut nested.text);
        // One of the others may have imported it.
        let is_known = run.guidance().instructions.contains(&format!(" ---\n{}\n", nested.text));
        if !is_known {
            run.fit_loaded_text(&mut nested.text, &nested.file);
            action.instructions.push(nested);
        }
    }
}

/// Reads the skill that a call of `skill` asks for.
pub(super) async fn review_skill(services: &Services, run: &Run, env: &Env, call: &ToolCall) -> Review {
    match load_skill(services, run, env, call).await {
        Ok(skill) => Review::Skill(skill),
        Err(why) => Review::Invalid(why),
    }
}

async fn load_skill(services: &Services, run: &Run, env: &Env, call: &ToolCall) -> Result<LoadedSkill, String> {
    let SkillArguments { name, args } = call.parse()?;
    let access = rules::access(services, run, env).await.map_err(|error| error.sentence())?;
    let session = run.root().to_string();
    let load = move || {
        let skills = Prompts::skills(&access);
        let skill = skills.called_by_model(&name, &access)?;
        let locations = &access.locations;
        let invocation = Invocation { arguments: args.as_deref().unwrap_or_default(), session: &session, locations };
        // The model has chosen the skill and its arguments, so a command in it takes the way of any other.
        let as_text = |part| match part {
            ExpansionPart::Text(text) => text,
            ExpansionPart::Command(command) => format!("[run this yourself for its output: `{}`]", command.line),
        };
        let text: String = skill.expand(&invocation).into_iter().map(as_text).collect();
        let text = format!("{text}\n\n{}", Instructions::named_by(&access, skill).text()).trim_end().to_owned();
        let rules = skill.rules(skill.is_trusted(&access), locations, &mut Vec::new());
        Ok::<_, String>((LoadedSkill { name: skill.name.clone(), text, rules }, skill.file.display().to_string()))
    };
    let (mut skill, file) = blocking(load).await.map_err(|error| error.sentence())??;
    secrets::of(&services.config, env).mask(&mut skill.text);
    run.fit_loaded_text(&mut skill.text, &file);
    Ok(skill)
}
