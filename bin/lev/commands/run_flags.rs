//! The flags that say what a run may do and spend.

use std::path::Path;
use std::time::Duration;

use lev_client::totals::read_duration;
use lev_protocol::{Budget, Error, HostPattern, OutputSpec, Spawn};

use super::{absolute, is_path, usage};
use crate::text_input;

/// Totals for a run and all its children.
#[derive(clap::Args, Default, PartialEq)]
pub struct BudgetFlags {
    /// Pause once the run and its children have cost this many US dollars
    #[arg(long, value_name = "USD")]
    max_cost: Option<f64>,
    /// Pause once they have used this many tokens, in and out
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// Pause once they have worked this long, such as 90m. Waiting for you does not count
    #[arg(long, value_name = "DURATION", value_parser = read_duration)]
    max_time: Option<Duration>,
}

fn in_ms(time: Duration) -> u64 {
    u64::try_from(time.as_millis()).unwrap_or(u64::MAX)
}

impl BudgetFlags {
    pub fn budget(&self) -> Result<Budget, Error> {
        let max_time_ms = self.max_time.map(in_ms);
        Budget { max_cost_usd: self.max_cost, max_tokens: self.max_tokens, max_time_ms }.check()
    }
}

/// Where a fleet's run goes.
#[derive(clap::Args, Default, PartialEq)]
pub struct FleetFlags {
    /// With --fleet: the pool whose machines may take the run [default: default]
    #[arg(long)]
    pool: Option<String>,
    /// With --fleet: the machine's profile, which supplies keys and caps rights [default: default]
    #[arg(long)]
    profile: Option<String>,
    /// With --fleet: work in an empty folder, and push nothing
    #[arg(long)]
    no_repo: bool,
}

impl FleetFlags {
    /// The flags with a value. Without --fleet, `lev run` takes them for a blueprint's inputs.
    pub const WITH_VALUES: [&str; 2] = ["pool", "profile"];

    pub fn apply(self, spawn: Spawn) -> Spawn {
        Spawn { pool: self.pool, profile: self.profile, no_repo: self.no_repo, ..spawn }
    }
}

/// What a new run may do, with which model, and what it must hand in.
#[derive(clap::Args, Default, PartialEq)]
pub struct RunFlags {
    /// The model, as [provider/]id. `replay/<run or file>` plays recorded replies
    #[arg(short, long)]
    model: Option<String>,
    /// Have another agent do the work: claude, codex, gemini, pi, cursor, amp, or one from the config. With
    /// claude,codex the next takes over at a usage limit
    #[arg(long, value_name = "AGENT")]
    pub via: Option<String>,
    /// How hard the model is to think: none, minimal, low, medium, high, xhigh or max
    #[arg(long, value_name = "LEVEL")]
    effort: Option<String>,
    /// Approve every call that would ask. What is denied stays denied, and paths outside the workdir are refused
    #[arg(long, require_equals = true, value_name = "PROFILE")]
    yolo: Option<Option<String>>,
    /// Approve every call of this tool (repeats)
    #[arg(long, value_name = "TOOL", value_delimiter = ',')]
    allow: Vec<String>,
    /// Run commands and file edits unasked, confined to the workdir and the allowed hosts
    #[arg(long, overrides_with = "no_sandbox")]
    sandbox: bool,
    /// As --sandbox, but commands can use this machine's whole network
    #[arg(long, conflicts_with = "no_sandbox")]
    sandbox_network: bool,
    /// Let the sandbox reach this host unasked: example.com, example.com:8443 or *.example.com (repeats)
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    allow_host: Vec<HostPattern>,
    /// Leave background commands running when a turn ends, until `lev cancel`
    #[arg(long)]
    keep_jobs: bool,
    /// Do without the sandbox that the config turns on
    #[arg(long)]
    no_sandbox: bool,
    /// Run this command whenever the agent stops, and send the agent back until it exits with 0
    #[arg(long, value_name = "COMMAND")]
    until: Option<String>,
    /// Fail when that check has failed this often [default: 10]
    #[arg(long, value_name = "N", requires = "until", value_parser = clap::value_parser!(u32).range(1..))]
    max_rounds: Option<u32>,
    /// Count a check as failed once it has run this long [default: 30m]
    #[arg(long, value_name = "DURATION", requires = "until", value_parser = read_duration)]
    check_timeout: Option<Duration>,
    #[command(flatten)]
    limits: BudgetFlags,
    /// How many levels of runs may be started below this one
    #[arg(long, value_name = "N")]
    max_depth: Option<usize>,
    /// Run no command to fill the agent's context
    #[arg(long)]
    no_seed_commands: bool,
    /// The format of the result, such as markdown or json
    #[arg(long, value_name = "FORMAT")]
    output_format: Option<String>,
    /// What to tell the agent about its result
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    output_instructions: Option<String>,
    /// A JSON Schema that the result must fit
    #[arg(long, value_name = "JSON|@FILE")]
    output_schema: Option<String>,
}

impl RunFlags {
    /// A spawn with no task, workdir or environment yet.
    pub fn into_spawn(self, agent: Option<String>) -> Result<Spawn, Error> {
        if let Some(Some(profile)) = &self.yolo {
            let error = usage(format!("--yolo={profile} names a permission profile, and lev has none"));
            return Err(error.with_hint("use --allow TOOL or [tool_permissions] for some tools, or --yolo for all"));
        }
        let output = Box::new(OutputSpec {
            format: self.output_format,
            instructions: self.output_instructions,
            schema: self.output_schema.as_deref().map(read_schema).transpose()?,
            ..OutputSpec::default()
        });
        output.check_depth()?;
        let agent = match agent {
            Some(path) if is_path(&path) => Some(absolute_text(&path)?),
            name => name,
        };
        let model = match self.model.as_deref().and_then(|model| model.strip_prefix("replay/")) {
            Some(file) if file.contains(['/', '.']) || Path::new(file).is_file() => {
                Some(format!("replay/{}", absolute_text(file)?))
            }
            _ => self.model,
        };
        let sandbox = if self.no_sandbox {
            Some(false)
        } else if self.sandbox || self.sandbox_network {
            Some(true)
        } else {
            None
        };
        let Self { yolo, allow, max_depth, no_seed_commands, sandbox_network, limits, .. } = self;
        Ok(Spawn {
            agent,
            model,
            via: self.via,
            effort: self.effort,
            output,
            yolo: yolo.is_some(),
            allow,
            max_depth,
            no_seed_commands,
            sandbox,
            sandbox_network,
            allow_hosts: self.allow_host,
            keep_jobs: self.keep_jobs,
            until: self.until,
            max_rounds: self.max_rounds,
            check_timeout_ms: self.check_timeout.map(in_ms),
            budget: limits.budget()?,
            ..Spawn::default()
        })
    }
}

fn absolute_text(path: &str) -> Result<String, Error> {
    Ok(absolute(Path::new(path))?.display().to_string())
}

fn read_schema(value: &str) -> Result<serde_json::Value, Error> {
    let refused = |why: &dyn std::fmt::Display| {
        usage(format!("--output-schema is not a JSON Schema: {why}")).with_hint("give a JSON object, or @FILE")
    };
    match serde_json::from_str(&text_input::value_or_file(value)?).map_err(|error| refused(&error))? {
        schema @ (serde_json::Value::Object(_) | serde_json::Value::Bool(_)) => Ok(schema),
        _ => Err(refused(&"it is not an object")),
    }
}
