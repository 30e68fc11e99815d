//! Expands a message that calls one of the user's commands or skills, as `/fix 12` does.
//!
//! Invariant: only what the user sends is expanded. A model cannot call a command, and so gain what it allows.

use lev_blueprint::tools::SHELL;
use lev_config::setup::{Instructions, Invocation, Locations, PromptFile, Prompts};
use lev_core::{Expansion, ExpansionPart, InlineCommand, Review, Run, ToolCall, TrustSubject};
use lev_protocol::text::excerpt;
use lev_protocol::{Env, Error, Home, RunMode};
use lev_tools::Workspace;
use lev_tools::files::Hints;
use lev_tools::secrets::Secrets;
use serde_json::json;

use super::{rules, secrets};
use crate::services::Services;
use crate::services::threads::blocking;

/// The most that the files which a command names may add to it.
const MAX_NAMED_BYTES: usize = 128 << 10;

/// A call of a command, which can be expanded for any run in the same project.
pub(crate) struct SlashCall {
    prompt: PromptFile,
    arguments: String,
    /// The texts of the files that it names with `@`.
    named_files: String,
    /// For each shell line in its text, why it may not run.
    refusals: Vec<Option<String>>,
    /// It is trusted, or the user is about to be asked.
    may_act: bool,
    awaits_trust: Option<TrustSubject>,
    home: Home,
    env: Env,
    secrets: Secrets,
}

impl SlashCall {
    /// Whether a message has the form of a call.
    pub fn may_be_in(message: &str) -> bool {
        Invocation::split(message).is_some()
    }

    /// `None` if the message calls no command, and so goes to the model as it is. `run` must have its rules.
    pub async fn find(
        services: &Services,
        run: &Run,
        env: &Env,
        message: &str,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Self>, Error> {
        let Some((name, arguments)) = Invocation::split(message) else { return Ok(None) };
        let locations = rules::locations(services, run, env);
        let access = rules::access(services, run, env).await?;
        let wanted = name.to_owned();
        let may_ask = run.may_ask_about_setup() && !run.is_external();
        let find = move || {
            let prompt = Prompts::all(&access).into_called_by_user(&wanted)?;
            let awaits_trust = if may_ask { prompt.open_question(&access) } else { None };
            let may_act = prompt.is_trusted(&access) || awaits_trust.is_some();
            let named_files = Instructions::named_by(&access, &prompt);
            Ok::<_, String>((prompt, may_act, awaits_trust, named_files))
        };
        let (prompt, may_act, awaits_trust, mut named_files) = match blocking(find).await? {
            Ok(found) => found,
            // Another agent has commands of its own.
            Err(_) if run.is_external() => return Ok(None),
            Err(why) => {
                warnings.push(format!("/{name} goes to the model as it is: {why}"));
                return Ok(None);
            }
        };
        if !may_act {
            warnings.push(rules::waits_for_trust(&prompt.file, "commands and allowed tools", &locations));
        }
        prompt.rules(may_act, &locations, warnings);
        named_files.fit(MAX_NAMED_BYTES);
        warnings.extend_from_slice(&named_files.problems);

        let secrets = secrets::of(&services.config, env);
        let home = services.home.clone();
        let mut call = Self {
            prompt,
            arguments: arguments.to_owned(),
            named_files: named_files.text(),
            refusals: Vec::new(),
            may_act,
            awaits_trust,
            home,
            env: env.clone(),
            secrets,
        };
        for part in call.parts_for(run, &locations) {
            let ExpansionPart::Command(command) = part else { continue };
            let mut refusal = Some("its file is not trusted".to_owned());
            if may_act {
                refusal = check_command(services, run, &command).await?.err();
                warnings.extend(
                    refusal
                        .iter()
                        .map(|why| format!("`{}` in /{name} does not run: {why}", excerpt(&command.line, 80))),
                );
            }
            call.refusals.push(refusal);
        }
        Ok(Some(call))
    }

    fn parts_for(&self, run: &Run, locations: &Locations) -> Vec<ExpansionPart> {
        self.prompt.expand(&Invocation { arguments: &self.arguments, session: run.root().as_str(), locations })
    }

    /// The text as this run gets it, with its own id and its own folder.
    pub fn expand(&self, run: &Run) -> Box<Expansion> {
        let locations = Locations::of_launch(&self.home, run.launch(), &self.env);
        let mut refusals = self.refusals.iter();
        let mut parts = self.parts_for(run, &locations);
        if !self.named_files.is_empty() {
            parts.push(ExpansionPart::Text(format!("\n\n{}", self.named_files)));
        }
        for part in &mut parts {
            match part {
                ExpansionPart::Text(text) => self.secrets.mask(text),
                ExpansionPart::Command(command) => {
                    if let Some(Some(why)) = refusals.next() {
                        *part = ExpansionPart::Text(format!("[`{}` was not run: {why}]", command.line));
                    }
                }
            }
        }
        let rules = self.prompt.rules(self.may_act, &locations, &mut Vec::new());
        Box::new(Expansion { parts, rules, awaits_trust: self.awaits_trust.clone() })
    }
}

/// Calling a command approves the lines in it, but lifts no restriction.
async fn check_command(services: &Services, run: &Run, command: &InlineCommand) -> Result<Result<(), String>, Error> {
    let workspace = Workspace { editor: None, ..services.workspaces.of(run) };
    let call = ToolCall::new(SHELL, json!({ "command": command.line }).to_string());
    let review = blocking(move || lev_tools::review(&workspace, &Hints::default(), &call)).await?;
    let Review::Action(action) = review else { return Ok(Err("it is no line that the shell could run".into())) };
    if run.mode() == RunMode::Plan && !action.shell.as_ref().is_some_and(|line| line.only_inspects) {
        return Ok(Err("plan mode is on, and it may change something".into()));
    }
    let settings = services.config.last_good()?.settings(run.launch());
    Ok(run.rights(&settings).unless_restricted(SHELL, &action.reach))
}
