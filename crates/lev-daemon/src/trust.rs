//! What a project's blueprint brings that can act, and the user's word on it.
//!
//! Invariant: the word is bound to the very text that was shown, so whatever changes that text is asked about again.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lev_blueprint::{Seed, SeedCall};
use lev_core::{ProjectTrust, Run, Settings};
use lev_protocol::{Answer, Error, Interaction, McpServer, Scope, TrustRecord};
use lev_store::Journal;

use crate::driver::Order;
use crate::world::{World, blocking, digest};

/// A larger file that a command names is not bound by its content.
const MAX_BOUND_FILE_BYTES: u64 = 64 << 20;
/// Nor is one of these. They change with everyday work, and each change would ask again.
const DATA_EXTENSIONS: &[&str] = &["csv", "db", "json", "lock", "log", "md", "sqlite", "toml", "txt", "yaml", "yml"];

/// All that a blueprint brings that waits for trust.
pub(crate) struct Inventory {
    /// Empty if there is nothing.
    pub shown: String,
    pub digest: String,
}

impl Inventory {
    pub async fn of(run: &Run, settings: &Settings) -> Result<Self, Error> {
        let mut items = Vec::new();
        let mut words = Vec::new();
        for (name, region) in &run.blueprint().context.regions {
            match &region.seed {
                Some(Seed::Command { command }) => {
                    items.push(item(&format!("A command that fills the region `{name}`"), command));
                    words.push(command.clone());
                }
                Some(seed) if seed.acts() => {
                    let calls: Vec<_> = seed.calls().iter().map(describe_call).collect();
                    items.push(item(&format!("Tool calls that fill the region `{name}`"), &calls.join("\n")));
                }
                Some(_) | None => {}
            }
        }
        for server in &run.blueprint().mcp_servers {
            items.push(item(&format!("The MCP server `{}`", server.name), &describe_server(server)));
            words.extend(server.command.iter().chain(&server.args).cloned());
        }
        for (tool, policy) in run.loosened_policies(settings) {
            items.push(format!("The policy {tool} = {}\n", serde_json::json!(policy)));
        }
        if settings.allow_blueprint_permissions
            && let Some(network) = run.blueprint().wants_sandbox()
        {
            let reach = if network == Some(true) { ", with the network" } else { "" };
            items.push(format!("A sandbox in which commands run unasked{reach}\n"));
        }
        for script in run.own_scripts().filter(|script| run.blueprint().uses(&script.name)) {
            items.push(item(&format!("The script `{}`", script.name), &script.source.replace("\r\n", "\n")));
        }
        let workdir = run.launch().workdir.clone();
        let blueprint = blueprint_of(run);
        items.extend(blocking(move || describe_named_files(&workdir, &blueprint, &words)).await?);
        let shown = items.join("\n").trim_end().to_owned();
        Ok(Self { digest: digest(shown.as_bytes()), shown })
    }
}

/// The project's text is indented, so that none of it can pass for a heading.
fn item(heading: &str, text: &str) -> String {
    let mut item = format!("{}:\n", heading.replace('\n', "\\n"));
    for line in text.lines() {
        let _ = writeln!(item, "    {line}");
    }
    item
}

fn describe_call(call: &SeedCall) -> String {
    match call {
        SeedCall::Name(name) => name.clone(),
        SeedCall::WithArguments { name, args } => format!("{name} {}", serde_json::json!(args)),
    }
}

fn describe_server(server: &McpServer) -> String {
    let mut lines = Vec::new();
    if let Some(command) = &server.command {
        let words = [command].into_iter().chain(&server.args).map(|word| crate::guests::quoted(word));
        lines.push(words.collect::<Vec<_>>().join(" "));
    }
    lines.extend(server.url.clone());
    lines.extend(server.env.iter().map(|(name, value)| format!("with {name}={}", serde_json::json!(value))));
    lines.extend(server.headers.iter().map(|(name, value)| format!("with {name}: {}", serde_json::json!(value))));
    lines.join("\n")
}

/// A command such as `python3 server.py` is only as good as that file. It blocks on the disk.
fn describe_named_files(workdir: &Path, blueprint: &Path, words: &[String]) -> Option<String> {
    // A word may be a whole shell line, a flag with its value, or the name of a module.
    let is_separator = |c: char| c.is_whitespace() || "=;&|\"'".contains(c);
    let mut names = BTreeSet::new();
    for name in words.iter().flat_map(|word| word.split(is_separator).chain([word.as_str()])) {
        let module = name.replace('.', "/");
        names.extend([name.to_owned(), format!("{module}.py"), format!("{module}/__main__.py")]);
    }
    let describe = |name: &String| {
        let path = workdir.join(name);
        let is_the_projects = path.starts_with(workdir) || blueprint.parent().is_some_and(|it| path.starts_with(it));
        let is_data = path.extension().is_some_and(|extension| DATA_EXTENSIONS.iter().any(|it| extension == *it));
        let is_bound = || path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_BOUND_FILE_BYTES);
        if !is_the_projects || is_data || !is_bound() {
            return None;
        }
        Some(format!("{name} (SHA-256 {})", &digest(&std::fs::read(path).ok()?)[..32]))
    };
    let files: Vec<_> = names.iter().filter_map(describe).collect();
    (!files.is_empty()).then(|| item("Files of the project that these commands name", &files.join("\n")))
}

/// One spelling for the blueprint's path, which may have been given with `.` in it.
pub(crate) fn blueprint_of(run: &Run) -> PathBuf {
    Path::new(&run.launch().origin).components().collect()
}

/// Where the run's project stands now, or `None` if it needs no trust.
pub(crate) async fn standing(world: &World, run: &Run, settings: &Settings) -> Result<Option<ProjectTrust>, Error> {
    if !run.needs_trust() {
        return Ok(None);
    }
    let Inventory { shown, digest } = Inventory::of(run, settings).await?;
    if shown.is_empty() {
        return Ok(Some(ProjectTrust::Granted));
    }
    let blueprint = blueprint_of(run);
    let stored = world.store.read(move |journal| Ok(journal.trust_record(&blueprint)?)).await?;
    let remembered = stored.filter(|record| record.digest == digest).map(|record| record.trusted);
    let just_given = run.trust_answer().filter(|answer| answer.digest == digest).map(|answer| answer.is_trusted);
    Ok(Some(match just_given.or(remembered) {
        Some(true) => ProjectTrust::Granted,
        Some(false) => ProjectTrust::Declined,
        None => ProjectTrust::Undecided { digest, shown },
    }))
}

pub(crate) fn is_granted(trust: Option<&ProjectTrust>) -> bool {
    trust.is_none_or(|trust| *trust == ProjectTrust::Granted)
}

pub(crate) fn declined_warning(run: &Run) -> String {
    let blueprint = &run.launch().origin;
    format!(
        "{blueprint} is not trusted, so the run does without its seed commands, scripts, servers and looser policies; \
         `lev trust {}` changes that",
        crate::guests::quoted(blueprint)
    )
}

/// Stores the user's word, and gives it to the other runs that are asking the same.
pub(crate) async fn remember(world: &Arc<World>, record: TrustRecord, by: String) -> Result<(), Error> {
    world.store.remember_trust(&record).await?;
    let subject = record.clone();
    let asking = world.store.read(move |journal| requests_about(journal, &subject)).await?;
    let answer = match record.trusted {
        true => Answer::Approve { scope: Scope::Once },
        false => Answer::Deny { feedback: None, scope: Scope::Once },
    };
    for request in asking {
        let order = Order::Answer { key: None, request: request.id, answer: answer.clone(), by: by.clone() };
        let world = Arc::clone(world);
        // Not awaited: the caller may be a driver, and drivers do not wait for their siblings.
        tokio::spawn(async move { world.order(&request.run_id, order).await });
    }
    Ok(())
}

fn requests_about(journal: &Journal, subject: &TrustRecord) -> Result<Vec<Interaction>, Error> {
    let is_about_it = |request: &Interaction| {
        let blueprint = request.arguments["blueprint"].as_str().map(Path::new);
        request.is_about_trust()
            && blueprint == Some(&subject.blueprint)
            && request.arguments["digest"] == *subject.digest
    };
    let mut found = Vec::new();
    let mut page = None;
    loop {
        let listed = journal.open_requests(page)?;
        found.extend(listed.items.into_iter().filter(is_about_it));
        page = listed.next_page;
        if page.is_none() {
            return Ok(found);
        }
    }
}

/// Keeps the answer that a person has just given in this run.
pub(crate) async fn remember_answer(world: &Arc<World>, run: &Run, by: &str) -> Result<(), Error> {
    let Some(answer) = run.trust_answer() else { return Ok(()) };
    let blueprint = blueprint_of(run);
    let record =
        TrustRecord { blueprint, digest: answer.digest.clone(), trusted: answer.is_trusted, shown: String::new() };
    let key = record.blueprint.clone();
    if world.store.read(move |journal| Ok(journal.trust_record(&key)?)).await?.as_ref() == Some(&record) {
        return Ok(());
    }
    remember(world, record, by.to_owned()).await
}
