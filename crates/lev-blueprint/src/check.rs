//! Turns a blueprint's text into a [`Blueprint`] that can run, with a warning for each part that has no effect.

use lev_protocol::{Error, ErrorCode};

use crate::toml_file::Document;
use crate::tools::{self, SUBMIT_OUTPUT};
use crate::{Blueprint, CONVERSATION, Mode, ModelEntry, RegionKind, Seed, Stage, Strategy};

/// `name` is the file's path, for messages.
pub fn parse(name: &str, text: &str) -> Result<(Blueprint, Vec<String>), Error> {
    load(name, text).map_err(|message| Error::new(ErrorCode::BadBlueprint, message))
}

fn load(name: &str, text: &str) -> Result<(Blueprint, Vec<String>), String> {
    let document = Document::parse(name, text)?;
    let (mut blueprint, unknown) = document.decode::<Blueprint>()?;
    check_shape(&document, &blueprint)?;
    let mut findings = Findings { document: &document, warnings: Vec::new() };
    for key in &unknown {
        findings.no_effect(key, "lev does not know this key");
    }
    findings.switches(&blueprint);
    findings.regions(&blueprint)?;
    for (name, stage) in &mut blueprint.stages {
        findings.stage(name, stage)?;
    }
    Ok((blueprint, findings.warnings))
}

/// Refuses what would run wrongly, or with wider rights than its author meant.
fn check_shape(document: &Document<'_>, blueprint: &Blueprint) -> Result<(), String> {
    let Some((name, stage)) = blueprint.stages.first() else {
        return Err(document.at(&["stages"], "the blueprint has no stage; add a table such as [stages.work]"));
    };
    if let Some((second, _)) = blueprint.stages.get_index(1) {
        let message = format!("the blueprint has {} stages, and lev runs only one", blueprint.stages.len());
        return Err(document.at(&["stages", second], message));
    }
    if let Some(entry) = blueprint.agent.entry_stage.as_ref().filter(|entry| *entry != name) {
        let message = format!("`entry_stage` is `{entry}`, but the stage is called `{name}`");
        return Err(document.at(&["agent", "entry_stage"], message));
    }
    if let Some((target, _)) = stage.edges().next() {
        let message = format!("lev cannot follow the transition to `{target}`; it runs one stage, once");
        return Err(document.at(&["stages", name, "transitions", target], message));
    }
    if matches!(stage.mode, Mode::FanOut | Mode::InteractivePoints) {
        return Err(document.at(&["stages", name, "mode"], "lev runs only the modes `autonomous` and `output`"));
    }
    let confined =
        |sandbox: &Option<crate::Sandbox>| sandbox.as_ref().is_some_and(|s| s.kind.as_deref() != Some("none"));
    let restrictions = [
        (confined(&blueprint.sandbox), vec!["sandbox"]),
        (confined(&stage.sandbox), vec!["stages", name, "sandbox"]),
        (blueprint.security.taint_tracking, vec!["security", "taint_tracking"]),
    ];
    match restrictions.iter().find(|(asked, _)| *asked) {
        Some((_, key)) => {
            let message = format!("lev cannot enforce `{}`; remove it to run without that protection", key.join("."));
            Err(document.at(key, message))
        }
        None => Ok(()),
    }
}

struct Findings<'a> {
    document: &'a Document<'a>,
    warnings: Vec<String>,
}

impl Findings<'_> {
    fn no_effect(&mut self, key: &[impl AsRef<str>], why: &str) {
        let dotted = key.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(".");
        self.warnings.push(self.document.at(key, format!("`{dotted}` has no effect: {why}")));
    }

    fn switches(&mut self, blueprint: &Blueprint) {
        if blueprint.agent.nudge.enabled == Some(true) {
            self.no_effect(&["agent", "nudge"], "lev does not nudge");
        }
        if blueprint.repetition_detection.enabled {
            self.no_effect(&["repetition_detection"], "lev does not detect repetition");
        }
        self.policies(&["tool_permissions"], &blueprint.tool_permissions);
    }

    fn policies(&mut self, table: &[&str], policies: &tools::Policies) {
        for (tool, _) in policies.iter().filter(|(tool, _)| !tools::may_exist(tool)) {
            self.no_effect(&[table, &[tool]].concat(), &tools::describe_unknown(tool));
        }
    }

    fn regions(&mut self, blueprint: &Blueprint) -> Result<(), String> {
        for (name, region) in &blueprint.context.regions {
            let key = |last| ["context", "regions", name, last];
            if region.strategy == Strategy::Compact {
                self.no_effect(&key("strategy"), "old messages are dropped, not summarised");
            }
            if name == CONVERSATION && region.kind != RegionKind::SlidingWindow {
                self.no_effect(&key("kind"), "the conversation is always a sliding window");
            }
            if matches!(region.seed, Some(Seed::Other(_))) {
                let why = "lev seeds a region only from an input, `literal` or `files`";
                if region.required {
                    return Err(self.document.at(&key("seed"), format!("region `{name}` is required, but {why}")));
                }
                self.no_effect(&key("seed"), why);
            }
        }
        Ok(())
    }

    fn stage(&mut self, name: &str, stage: &mut Stage) -> Result<(), String> {
        let key = |last| ["stages", name, last];
        self.policies(&key("tool_permissions"), &stage.tool_permissions);
        if stage.tool_routing.as_ref().is_some_and(|routing| routing.default_region.as_deref() != Some(CONVERSATION)) {
            self.no_effect(&key("tool_routing"), "tool results stay in the conversation");
        }
        stage.require_output |= stage.mode == Mode::Output;
        let owed = stage.require_output.then(|| SUBMIT_OUTPUT.to_owned());
        for written in std::mem::take(&mut stage.available_tools).into_iter().chain(owed) {
            let tool = tools::canonical(&written);
            if tools::class_of(tool).is_none() && tools::may_exist(tool) {
                // Every agent is offered the tools of its MCP servers, listed or not.
                continue;
            }
            if tools::class_of(tool).is_none() {
                let message = format!("{}, so it is not offered", tools::describe_unknown(tool));
                self.warnings.push(self.document.at(&key("available_tools"), message));
            } else if !stage.available_tools.iter().any(|listed| listed == tool) {
                stage.available_tools.push(tool.to_owned());
            }
        }
        let table = &mut stage.model;
        match (table.provider.take(), table.model.take()) {
            (Some(provider), Some(model)) => table.models.insert(0, ModelEntry::Pinned { provider, model }),
            (None, Some(model)) => table.models.insert(0, ModelEntry::Name(model)),
            (Some(_), None) => return Err(self.document.at(&key("model"), "`provider` needs a `model` beside it")),
            (None, None) => {}
        }
        if table.parameters.contains_key("max_output_tokens")
            && table.max_output_tokens(1 << 20, |_| Some(1 << 20)).is_none()
        {
            let key = ["stages", name, "model", "parameters", "max_output_tokens"];
            self.no_effect(&key, "write a positive count, or a share such as \"40%\"");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        parse("a.leviath", text).unwrap_err().message
    }

    #[test]
    fn the_bundled_coder_loads_without_a_warning() {
        let (blueprint, warnings) = parse("coder", include_str!("../agents/coder/agent.leviath")).unwrap();
        assert_eq!((blueprint.stage(0).1.available_tools.len(), warnings), (12, vec![]));
    }

    #[test]
    fn errors_name_the_line() {
        assert!(error("[agent]\nname = \"x\n").starts_with("a.leviath:2: "));
        assert!(error("[stages.a]\n\nmax_iterations = -1").starts_with("a.leviath:3: invalid value"));
        assert!(error("[stages.a]\n[tool_permissions]\nshell = \"maybe\"").starts_with("a.leviath:3: unknown variant"));
        assert!(error("[stages.a]\n[context.regions]\nx = { budget = \"0%\" }").starts_with("a.leviath:3: `0%`"));
        assert_eq!(error("[stages.a]\n[stages.b]"), "a.leviath:2: the blueprint has 2 stages, and lev runs only one");
    }

    #[test]
    fn a_restriction_that_cannot_be_enforced_refuses_the_blueprint() {
        for restriction in
            ["[sandbox]\nkind = \"container\"", "[stages.a.sandbox]", "[security]\ntaint_tracking = true"]
        {
            assert!(error(&format!("[stages.a]\n{restriction}")).contains("cannot enforce"), "{restriction}");
        }
        assert!(parse("a", "[stages.a]\n[sandbox]\nkind = \"none\"").is_ok());
    }

    #[test]
    fn keys_and_tools_with_no_effect_are_named() {
        let text = "[stages.a]\navailable_tools = [\"bash\", \"shell\", \"read_fiel\"]\nmax_iteration = 3";
        let (blueprint, warnings) = parse("a", text).unwrap();
        assert_eq!(blueprint.stage(0).1.available_tools, ["shell"]);
        assert_eq!(
            warnings,
            [
                "a:3: `stages.a.max_iteration` has no effect: lev does not know this key",
                "a:2: there is no tool `read_fiel` (did you mean `read_file`?), so it is not offered",
            ]
        );
    }

    #[test]
    fn an_alias_cannot_loosen_a_policy() {
        let (blueprint, _) = parse("a", "[stages.a]\n[tool_permissions]\nbash = \"deny\"\nshell = \"allow\"").unwrap();
        assert_eq!(blueprint.tool_permissions.get("shell"), Some(tools::Policy::Deny));
    }
}
