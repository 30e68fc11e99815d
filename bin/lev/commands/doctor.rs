//! `lev doctor`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::ExitCode;

use lev_config::setup::{Finding, Locations, Survey, TrustAnswers, file_of_record};
use lev_config::{Diagnostics, LiveConfig};
use lev_models::Reachability;
use lev_protocol::{Env, Error, ErrorCode, Home, RELEASE, Status};
use serde::Serialize;
use serde_json::json;

use super::one_line;
use crate::terminal::{self, BAD, DIM, GOOD, NOTABLE, PLAIN};

#[derive(clap::Args)]
#[command(after_help = "It starts no daemon and spends no tokens. Exit status: 1 if a check fails, else 0.")]
pub struct Arguments {
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Ok,
    Warning,
    Failed,
}

/// One line of the report.
#[derive(Serialize)]
struct Check {
    name: String,
    status: Verdict,
    detail: String,
    fix: Option<String>,
}

impl Check {
    fn passed(name: &str, detail: impl Into<String>) -> Self {
        Self { name: name.into(), status: Verdict::Ok, detail: detail.into(), fix: None }
    }

    fn faulted(name: &str, status: Verdict, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status, fix: Some(fix.into()), ..Self::passed(name, detail) }
    }
}

pub async fn main(home: Home, arguments: Arguments) -> Result<ExitCode, Error> {
    let workdir = super::absolute(".".as_ref())?;
    let env = Env::capture();
    let (diagnostics, daemon) = tokio::join!(Diagnostics::gather(&home, &workdir, &env), check_daemon(&home));
    let mut checks = check_config(&home, diagnostics.as_ref());
    checks.push(daemon);
    if let Ok(diagnostics) = &diagnostics {
        checks.extend(check_providers(diagnostics));
        checks.push(check_sandbox(diagnostics));
    }

    checks.extend(check_setup(&home, &workdir, &env));

    let is_well = checks.iter().all(|check| check.status != Verdict::Failed);
    if arguments.json {
        terminal::json(&json!({ "ok": is_well, "checks": checks }));
    } else {
        for check in &checks {
            print(check);
        }
    }
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print(check: &Check) {
    let (style, word) = match check.status {
        Verdict::Ok => (GOOD, "ok"),
        Verdict::Warning => (NOTABLE, "warning"),
        Verdict::Failed => (BAD, "failed"),
    };
    terminal::write(style, &format!("{word:8}"));
    terminal::write(PLAIN, &format!("{}: {}\n", one_line(&check.name), one_line(&check.detail)));
    if let Some(fix) = &check.fix {
        terminal::write(DIM, &format!("        fix: {}\n", one_line(fix)));
    }
}

fn check_config(home: &Home, diagnostics: Result<&Diagnostics, &Error>) -> Vec<Check> {
    let path = home.config().display().to_string();
    match diagnostics {
        Err(error) => {
            let fix = "correct the file, and run this again to check the providers and the sandbox";
            vec![Check::faulted("config", Verdict::Failed, &error.message, fix)]
        }
        Ok(Diagnostics { warnings, .. }) if !warnings.is_empty() => warnings
            .iter()
            .map(|it| Check::faulted("config", Verdict::Warning, it, "correct or remove that line"))
            .collect(),
        Ok(_) if home.config().exists() => vec![Check::passed("config", path)],
        Ok(_) => vec![Check::passed("config", format!("there is no {path}, and none is needed"))],
    }
}

async fn check_daemon(home: &Home) -> Check {
    let mut client = super::client(home.clone(), "doctor");
    let restart = "`lev daemon restart`; unfinished runs go on afterwards";
    match tokio::time::timeout(std::time::Duration::from_secs(5), client.call(Status {})).await {
        Ok(Ok(health)) if health.release == RELEASE => {
            Check::passed("daemon", format!("running, with pid {}", health.pid))
        }
        Ok(Ok(health)) => Check::faulted(
            "daemon",
            Verdict::Warning,
            format!("it is lev {}, and this is {RELEASE}", health.release),
            restart,
        ),
        Ok(Err(error)) if error.code == ErrorCode::NoDaemon => match lev_daemon::check_journal(home) {
            Ok(()) => Check::passed("daemon", "not running; `lev run` starts it"),
            Err(error) => Check::faulted("daemon", Verdict::Failed, error.message, error.hint.unwrap_or_default()),
        },
        Ok(Err(error)) => {
            Check::faulted("daemon", Verdict::Failed, error.message, error.hint.unwrap_or(restart.into()))
        }
        Err(_) => {
            let fix = format!("see {}, end the daemon's process, and run `lev daemon start`", home.log().display());
            Check::faulted("daemon", Verdict::Failed, "it does not answer", fix)
        }
    }
}

/// What a run in this folder would find of the user's and the project's set-up.
fn check_setup(home: &Home, workdir: &Path, env: &Env) -> Vec<Check> {
    let config = LiveConfig::new(home.config()).last_good().ok();
    // A journal that cannot be read has a check of its own.
    let answers = TrustAnswers(lev_daemon::read_trust(home).unwrap_or_default());
    let workdir = workdir.canonicalize().unwrap_or_else(|_| workdir.to_owned());
    let survey = Survey::of(&Locations::of_folder(home, &workdir, env), config.as_deref(), &answers);

    let mut checks = Vec::new();
    for Finding { kind, source, names } in &survey.findings {
        let list = if names.is_empty() { String::new() } else { format!(": {}", names.join(", ")) };
        checks.push(Check::passed(kind, format!("{}{list}", source.display())));
    }
    checks.extend(survey.remarks.iter().map(|remark| Check::passed("note", remark)));
    for problem in &survey.problems {
        checks.push(Check::faulted("set-up", Verdict::Warning, problem, "correct or remove it; runs do without it"));
    }
    let mut files_by_verdict = BTreeMap::<Option<bool>, BTreeSet<String>>::new();
    for inventory in &survey.inventories {
        let file = file_of_record(&inventory.file).display().to_string();
        files_by_verdict.entry(answers.verdict(inventory)).or_default().insert(file);
    }
    for (verdict, files) in files_by_verdict {
        let files = Vec::from_iter(files).join(", ");
        let detail = match verdict {
            Some(true) => {
                checks.push(Check::passed("trusted", files));
                continue;
            }
            Some(false) => format!("you have declined what is run or allowed by {files}"),
            None => format!("your trust is needed for what is run or allowed by {files}"),
        };
        checks.push(Check::faulted("trust", Verdict::Warning, detail, "read that, and then run `lev trust` here"));
    }
    checks
}

fn check_providers(diagnostics: &Diagnostics) -> Vec<Check> {
    let set_up = diagnostics.providers.iter().filter(|report| report.state != Reachability::NotSetUp);
    let checks = set_up.map(|report| {
        let name = format!("provider {}", report.provider);
        let status = if report.state == Reachability::Failed { Verdict::Failed } else { Verdict::Warning };
        match &report.detail {
            Some(detail) => Check::faulted(&name, status, detail, report.fix.clone().unwrap_or_default()),
            None => {
                let count = lev_protocol::text::counted(report.models.len(), "model");
                Check::passed(&name, format!("{} has {count}", report.address))
            }
        }
    });
    let model = match &diagnostics.model {
        Ok(model) => Check::passed("default model", model),
        Err(error) => {
            let fix =
                error.hint.as_deref().unwrap_or("correct that setting in config.toml; `lev models` lists the choices");
            Check::faulted("default model", Verdict::Failed, &error.message, fix)
        }
    };
    checks.chain([model]).collect()
}

/// A sandbox that does not work is a failure only for a user whose runs all need it.
fn check_sandbox(diagnostics: &Diagnostics) -> Check {
    let Err(why) = &diagnostics.sandbox else {
        let support = lev_process::sandbox::describe_support(diagnostics.cell.is_ok());
        return match &diagnostics.cell {
            Ok(None) => Check::passed("sandbox", support),
            Ok(Some(lack)) => {
                Check::faulted("sandbox", Verdict::Warning, format!("{support}; {}", lack.cause), &lack.fix)
            }
            Err(missing) => {
                let detail = format!("only the basic one ({support}), because {}", missing.cause);
                Check::faulted("sandbox", Verdict::Warning, detail, &missing.fix)
            }
        };
    };
    let status = if diagnostics.is_sandbox_default { Verdict::Failed } else { Verdict::Warning };
    let (cause, fix) = why.rsplit_once("; ").unwrap_or((why, "run with --no-sandbox"));
    Check::faulted("sandbox", status, format!("a run in this folder cannot be confined: {cause}"), fix)
}
