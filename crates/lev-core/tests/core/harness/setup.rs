//! Describes a run and its history: its blueprint, launch, settings and models, and the inputs that it has had.

use std::sync::Arc;

use lev_blueprint::Blueprint;
use lev_protocol::RunMode;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{TestInput, TestRun, message, set_mode};

/// The first message of every run.
pub const TASK: &str = "The task.";

#[derive(Clone)]
pub struct Setup {
    blueprint: String,
    scripts: Vec<Value>,
    pub(super) launch: Value,
    pub(super) seeds: Vec<(String, String)>,
    pub(super) settings: Value,
    pub(super) model: Value,
    pub(super) model_plan: Value,
    pub(super) mcp: Value,
    pub(super) sandbox: Value,
    pub(super) ruleset: Value,
    pub(super) guidance: Value,
    pub(super) first_message: TestInput,
    pub(super) history: Vec<TestInput>,
}

/// A run with one stage, which offers every tool.
pub fn agent() -> Setup {
    blueprint("[stages.work]\navailable_tools = [\"@all\"]")
}

/// A run of this blueprint. A model that calls no tool is not nudged.
pub fn blueprint(text: &str) -> Setup {
    nudging_blueprint(&format!("agent.nudge.enabled = false\n{text}"))
}

/// A run of exactly this blueprint.
pub fn nudging_blueprint(text: &str) -> Setup {
    Setup {
        blueprint: text.to_owned(),
        scripts: Vec::new(),
        launch: json!({"agent": "tester", "origin": "/project/agent.leviath", "workdir": "/project", "max_depth": 3}),
        seeds: Vec::new(),
        settings: json!({"default_max_iterations": 50, "model_attempts": 3}),
        model: model("main"),
        model_plan: json!({}),
        mcp: json!({"tools": []}),
        sandbox: json!({"has_proxy": true, "limits": "It has limits."}),
        ruleset: json!({}),
        guidance: json!({}),
        first_message: message(TASK),
        history: Vec::new(),
    }
}

/// A run whose turns another agent takes.
pub fn external_agent() -> Setup {
    blueprint("[stages.work]").launch(json!({"agent": "other", "via": {"agent": "other"}}))
}

/// A run whose agents take over from each other, in this order.
pub fn listed_agents(names: &[&str]) -> Setup {
    external_agent().launch(json!({"agent": names[0], "via": {"agent": names[0], "listed": names}}))
}

/// The model `acme/NAME`, which has no known price.
pub fn model(name: &str) -> Value {
    json!({"provider": "acme", "model": name, "window_tokens": 100_000, "max_output_tokens": 500})
}

/// Sets the fields of `object` that `fields` has.
pub fn with(mut object: Value, fields: Value) -> Value {
    for (name, value) in fields.as_object().unwrap() {
        object[name] = value.clone();
    }
    object
}

/// Reads a value from its stored form. It panics on a field that the type does not have.
pub(super) fn from_stored<T: Serialize + DeserializeOwned>(stored: &Value) -> T {
    let value: T = serde_json::from_value(stored.clone()).unwrap();
    let written = json!(value);
    for (name, field) in stored.as_object().unwrap() {
        let may_be_left_out = field.is_null() || *field == false;
        assert!(may_be_left_out || written.get(name).is_some(), "there is no field `{name}`");
    }
    value
}

impl Setup {
    /// Sets fields of the launch, by their stored names.
    pub fn launch(mut self, fields: Value) -> Self {
        self.launch = with(self.launch, fields);
        self
    }

    /// Sets fields of every turn's settings, by their stored names.
    pub fn settings(mut self, fields: Value) -> Self {
        self.settings = with(self.settings, fields);
        self
    }

    /// Gives a tool a policy in the user's config.
    pub fn policy(mut self, tool: &str, policy: &str) -> Self {
        self.settings["permissions"][tool] = json!(policy);
        self
    }

    /// Gives it these rules, each made by [`super::rule`].
    pub fn rules(mut self, rules: impl IntoIterator<Item = Value>) -> Self {
        self.ruleset["rules"] = rules.into_iter().collect();
        self
    }

    /// Gives it one hook for each of these events.
    pub fn hooks(mut self, events: &[&str]) -> Self {
        self.ruleset["hooked"] = json!(events);
        self
    }

    /// Sets the instructions, skills and sub-agents, by their stored names.
    pub fn guidance(mut self, fields: Value) -> Self {
        self.guidance = fields;
        self
    }

    pub fn yolo(self) -> Self {
        self.launch(json!({"yolo": true}))
    }

    pub fn sandboxed(self) -> Self {
        self.launch(json!({"sandbox": true}))
    }

    /// Its check is `make test`.
    pub fn with_goal(self, max_rounds: u32) -> Self {
        self.launch(json!({"goal": {"command": "make test", "max_rounds": max_rounds, "timeout_ms": 1000}}))
    }

    /// Its worktree is readied by `npm ci`.
    pub fn with_setup_command(self) -> Self {
        self.launch(json!({"setup": {"file": "/project/.lev/config.toml", "command": "npm ci"}}))
    }

    /// Sets fields of the sandbox that the system gives a confined run, by their stored names.
    pub fn sandbox(mut self, fields: Value) -> Self {
        self.sandbox = with(self.sandbox, fields);
        self
    }

    /// Sets fields of the first model, by their stored names.
    pub fn model(mut self, fields: Value) -> Self {
        self.model = with(self.model, fields);
        self
    }

    pub fn window(self, tokens: u64) -> Self {
        self.model(json!({"window_tokens": tokens}))
    }

    /// Gives each stage its model and its fallbacks.
    pub fn stage_models(mut self, stages: &[&[&str]]) -> Self {
        self.model = model(stages[0][0]);
        let models = |names: &&[&str]| names.iter().map(|name| model(name)).collect::<Value>();
        self.model_plan["stages"] = stages.iter().map(models).collect();
        self
    }

    pub fn summariser(mut self, name: &str) -> Self {
        self.model_plan["summariser"] = model(name);
        self
    }

    pub fn seed(mut self, region: &str, text: &str) -> Self {
        self.seeds.push((region.to_owned(), text.to_owned()));
        self
    }

    /// Adds the script tool `FOLDER/tools/NAME.rhai`.
    pub fn script(mut self, folder: &str, name: &str) -> Self {
        let origin = format!("{folder}/tools/{name}.rhai");
        self.scripts.push(json!({"name": name, "description": "", "parameters": {}, "origin": origin, "source": ""}));
        self
    }

    /// Adds the tool `SERVER__TOOL`.
    pub fn mcp_tool(mut self, server: &str, tool: &str) -> Self {
        let name = format!("{server}__{tool}");
        let listed = json!({"name": name, "server": server, "own_name": tool, "description": "", "parameters": {}});
        self.mcp["tools"].as_array_mut().unwrap().push(listed);
        self
    }

    /// Sets what the MCP servers offer, in its stored form.
    pub fn mcp(mut self, listing: Value) -> Self {
        self.mcp = listing;
        self
    }

    pub fn first_message(mut self, message: TestInput) -> Self {
        self.first_message = message;
        self
    }

    /// Adds an input to the history.
    pub fn then(mut self, input: impl Into<TestInput>) -> Self {
        self.history.push(input.into());
        self
    }

    /// Adds a change of mode to the history.
    pub fn mode(self, mode: RunMode) -> Self {
        self.then(set_mode(mode))
    }

    /// The run after its spawn, before any message.
    pub fn spawn(&self) -> TestRun {
        TestRun::spawn(self.clone())
    }

    /// The run after its first message and its history.
    pub fn start(&self) -> TestRun {
        let mut run = self.spawn();
        run.feed(self.first_message.clone());
        for input in &self.history {
            run.feed(input.clone());
        }
        run
    }

    pub(super) fn load_blueprint(&self) -> Arc<Blueprint> {
        if self.scripts.is_empty() {
            let (blueprint, _warnings) = lev_blueprint::parse("test", &self.blueprint).unwrap();
            return Arc::new(blueprint);
        }
        let stored = json!({"blueprint": self.blueprint, "scripts": self.scripts});
        Arc::new(lev_blueprint::load_stored(&stored.to_string()).unwrap())
    }
}
