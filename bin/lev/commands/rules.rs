//! `lev rules`.

use std::path::{Path, PathBuf};

use lev_client::Client;
use lev_config::setup::shell_quoted;
use lev_protocol::text::{counted, excerpt};
use lev_protocol::{
    AddRule, Env, Error, Home, ListedRule, Policy, RevokeRule, RuleListing, RuleVerdict, Rules, SuggestRules,
    Suggestion, TestRule, TriedCall,
};
use serde_json::json;

use crate::terminal::{self, BAD, DIM, GOOD, NOTABLE, PLAIN};
use crate::watch::request::one_line;

/// How many of the denied calls that a rule would let through are printed.
const MAX_SHOWN_CALLS: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the rules and the saved approvals that hold in this folder. This is the default
    List,
    /// Say whether a call would run, ask or be denied, and which rule decides. It runs nothing
    Test(TestArguments),
    /// Propose rules from the approvals that you have given in this project
    Suggest,
    /// Keep a rule for this project, in lev's home
    Add {
        /// Such as 'Bash(npm test *)', 'Edit(docs/**)' or 'WebFetch(domain:docs.rs)'
        #[arg(required = true)]
        rules: Vec<String>,
        /// Ask about such calls, instead of allowing them
        #[arg(long, conflicts_with = "deny")]
        ask: bool,
        /// Deny such calls, instead of allowing them
        #[arg(long)]
        deny: bool,
    },
    /// Take back a saved approval or rule
    #[command(alias = "rm")]
    Revoke {
        /// Its id in the list, or its text
        #[arg(value_name = "ID", required_unless_present = "all")]
        rule: Option<String>,
        /// Take back all that is saved for this project
        #[arg(long, conflicts_with = "rule")]
        all: bool,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct TestArguments {
    /// A shell line. Quote it if it has more than one command
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    words: Vec<String>,
    /// Try reading this file instead
    #[arg(long, value_name = "PATH")]
    read: Option<String>,
    /// Try changing this file instead
    #[arg(long, value_name = "PATH")]
    edit: Option<String>,
    /// Try fetching this page instead
    #[arg(long, value_name = "URL")]
    fetch: Option<String>,
}

impl TestArguments {
    fn into_call(self) -> TriedCall {
        let other =
            self.read.map(TriedCall::Read).or(self.edit.map(TriedCall::Edit)).or(self.fetch.map(TriedCall::Fetch));
        other.unwrap_or_else(|| match &self.words[..] {
            [line] => TriedCall::Command(line.clone()),
            words => TriedCall::Command(words.iter().map(|word| shell_quoted(word)).collect::<Vec<_>>().join(" ")),
        })
    }
}

pub async fn main(home: Home, Arguments { action, json }: Arguments) -> Result<(), Error> {
    let workdir = super::absolute(".".as_ref())?;
    let env = Env::capture();
    let mut client = super::starting_client(home, "rules");
    match action.unwrap_or(Action::List) {
        Action::List => show(json, &client.call(Rules { workdir, env }).await?, print_listing),
        Action::Test(test) => {
            show(json, &client.call(TestRule { workdir, call: test.into_call(), env }).await?, print_verdict)
        }
        Action::Suggest => show(json, &client.call(SuggestRules { workdir, env }).await?[..], print_suggestions),
        Action::Add { rules, ask, deny } => {
            let policy = match (deny, ask) {
                (true, _) => Policy::Deny,
                (false, true) => Policy::Ask,
                (false, false) => Policy::Allow,
            };
            show(json, &add(&mut client, workdir, policy, rules).await?[..], |added| print_changed("added", added));
        }
        Action::Revoke { rule, .. } => {
            let revoked = client.call(RevokeRule { workdir, rule, env }).await?;
            show(json, &revoked[..], |revoked| print_changed("revoked", revoked));
        }
    }
    Ok(())
}

async fn add(
    client: &mut Client,
    workdir: PathBuf,
    policy: Policy,
    rules: Vec<String>,
) -> Result<Vec<ListedRule>, Error> {
    let mut added = Vec::new();
    for rule in rules {
        match client.call(AddRule { workdir: workdir.clone(), policy, rule, env: Env::capture() }).await {
            Ok(listed) => added.push(listed),
            Err(error) if added.is_empty() => return Err(error),
            Err(error) => return Err(error.with_hint("the rules before it were added")),
        }
    }
    Ok(added)
}

fn show<T: serde::Serialize + ?Sized>(as_json: bool, reply: &T, print: impl Fn(&T)) {
    if as_json { terminal::json(&json!(reply)) } else { print(reply) }
}

fn print_listing(RuleListing { project, rules, warnings }: &RuleListing) {
    terminal::warn(warnings);
    if rules.is_empty() {
        return terminal::line(&format!("no rule holds in {}; `lev rules add` keeps one", project.display()));
    }
    let row = |rule: &ListedRule| {
        let id = rule.id.clone().unwrap_or("-".into());
        [id, rule.policy.as_str().to_owned(), one_line(&rule.rule), source_of(rule, project)]
    };
    terminal::table(["ID", "POLICY", "RULE", "FROM"], rules.iter().map(row));
}

fn source_of(rule: &ListedRule, project: &Path) -> String {
    if rule.id.is_some() {
        return "saved for this project".into();
    }
    let file = rule.file.strip_prefix(project).unwrap_or(&rule.file).display();
    if rule.waits_for_trust { format!("{file}, once you run `lev trust`") } else { file.to_string() }
}

fn print_verdict(verdict: &RuleVerdict) {
    terminal::warn(&verdict.warnings);
    let style = match verdict.policy {
        Policy::Allow => GOOD,
        Policy::Ask => NOTABLE,
        Policy::Deny => BAD,
    };
    terminal::write(style, &format!("{}\n", verdict.policy.as_str()));
    for reason in &verdict.reasons {
        terminal::line(&format!("  {}", one_line(reason)));
    }
}

fn print_suggestions(suggestions: &[Suggestion]) {
    if suggestions.is_empty() {
        return terminal::line("no rule would have saved a question in this project");
    }
    for Suggestion { rules, saved, let_through } in suggestions {
        let words: Vec<_> = rules.iter().map(|rule| shell_quoted(rule)).collect();
        terminal::write(PLAIN, &format!("lev rules add {}\n", one_line(&words.join(" "))));
        let outcome = if let_through.is_empty() { ", and let through no call that you denied" } else { "" };
        terminal::write(DIM, &format!("  would have saved {}{outcome}\n", counted(*saved, "question")));
        for call in let_through.iter().take(MAX_SHOWN_CALLS) {
            terminal::write(
                BAD,
                &format!("  would have let through what you denied: {}\n", excerpt(&one_line(call), 200)),
            );
        }
        if let_through.len() > MAX_SHOWN_CALLS {
            terminal::write(BAD, &format!("  and {} more\n", let_through.len() - MAX_SHOWN_CALLS));
        }
    }
}

fn print_changed(verb: &str, rules: &[ListedRule]) {
    if rules.is_empty() {
        return terminal::line("nothing is saved for this project");
    }
    for rule in rules {
        let id = rule.id.as_deref().unwrap_or_default();
        terminal::line(&format!("{verb} {id}: {} {}", rule.policy.as_str(), one_line(&rule.rule)));
    }
}
