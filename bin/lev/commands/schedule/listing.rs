//! `lev schedule list`. Each schedule's times are shown in its own zone.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use lev_protocol::text::excerpt;
use lev_protocol::{Error, ErrorCode, Firing, FiringOutcome, MISSED_AFTER_MS, Schedule, ScheduleStatus};
use serde_json::json;

use crate::commands::{one_line, shell_word};
use crate::terminal;

/// Prints them all, or the one with this name.
pub fn print(schedules: Vec<Schedule>, name: Option<&str>, as_json: bool) -> Result<(), Error> {
    let Some(name) = name else {
        if as_json {
            terminal::json(&json!(schedules));
        } else {
            print_table(&schedules);
        }
        return Ok(());
    };
    let Some(schedule) = schedules.iter().find(|schedule| schedule.name == name) else {
        return Err(Error::new(ErrorCode::NotFound, format!("there is no schedule `{}`", excerpt(name, 80)))
            .with_hint("`lev schedule list` shows the schedules"));
    };
    if as_json {
        terminal::json(&json!(schedule));
    } else {
        print_details(schedule);
    }
    Ok(())
}

fn print_table(schedules: &[Schedule]) {
    if schedules.is_empty() {
        return terminal::line("no schedules; `lev schedule add NAME --cron EXPR -- RUN_FLAGS` adds one");
    }
    let rows = schedules.iter().map(|schedule| {
        let last = schedule.firings.first();
        [
            schedule.name.clone(),
            schedule.terms.cron.clone(),
            next_text(schedule),
            last.map(|firing| format!("{} {}", verb(firing), time_text(schedule, firing.at_ms))).unwrap_or_default(),
            excerpt(schedule.terms.title.as_deref().unwrap_or_default(), 40),
        ]
    });
    terminal::table(["NAME", "CRON", "NEXT", "LAST", "TASK"], rows);

    for schedule in schedules {
        let name = &schedule.name;
        if schedule.status == ScheduleStatus::Restored {
            terminal::aside(&format!("{name}: the journal is a copy; `lev schedule resume {name}` lets it fire"));
        } else if let Some(last) = schedule.firings.first()
            && !matches!(last.outcome, FiringOutcome::Started { .. })
        {
            terminal::aside(&format!("{name}: {}", one_line(&detail(schedule, last))));
        }
    }
}

fn print_details(schedule: &Schedule) {
    let terms = &schedule.terms;
    let flags: Vec<_> = terms.flags.iter().map(|flag| shell_word(flag)).collect();
    let facts = [
        ("cron", format!("{} ({})", terms.cron, terms.time_zone)),
        ("next", next_text(schedule)),
        ("folder", terms.workdir.display().to_string()),
        ("flags", flags.join(" ")),
        ("variables", terms.variables.join(" ")),
    ];
    for (label, text) in facts {
        terminal::line(&format!("{label:11}{}", one_line(&text)));
    }
    if schedule.firings.is_empty() {
        return terminal::line("\nit has not fired yet");
    }
    terminal::line("");
    let row = |firing: &Firing| [time_text(schedule, firing.at_ms), verb(firing).into(), detail(schedule, firing)];
    terminal::table(["FIRED", "OUTCOME", "DETAIL"], schedule.firings.iter().map(row));
}

fn next_text(schedule: &Schedule) -> String {
    match schedule.status {
        ScheduleStatus::Active => schedule.next_at_ms.map(|at_ms| time_text(schedule, at_ms)).unwrap_or_default(),
        ScheduleStatus::Paused | ScheduleStatus::Restored => "paused".into(),
        ScheduleStatus::Ended => "never".into(),
    }
}

fn verb(firing: &Firing) -> &'static str {
    match firing.outcome {
        FiringOutcome::Started { .. } => "started",
        FiringOutcome::Skipped { .. } => "skipped",
        FiringOutcome::Failed { .. } => "failed",
    }
}

fn detail(schedule: &Schedule, firing: &Firing) -> String {
    let outcome = match &firing.outcome {
        FiringOutcome::Started { run_ids } => match &run_ids[..] {
            [first, rest @ ..] if !rest.is_empty() => format!("{first} and {} more", rest.len()),
            runs => runs.iter().map(ToString::to_string).collect(),
        },
        FiringOutcome::Skipped { unfinished_run_id } => format!("run {unfinished_run_id} had not ended"),
        FiringOutcome::Failed { error } => error.clone(),
    };
    match firing.due_at_ms {
        None => format!("{outcome} (by hand)"),
        Some(due_ms) if firing.at_ms - due_ms >= MISSED_AFTER_MS => {
            format!("{outcome} (due {})", time_text(schedule, due_ms))
        }
        Some(_) => outcome,
    }
}

/// A time in the schedule's zone, such as `Mon 2026-03-02 02:30 CET`.
pub fn time_text(schedule: &Schedule, at_ms: i64) -> String {
    let zone = lev_daemon::time_zone(&schedule.terms.time_zone).unwrap_or(TimeZone::UTC);
    let time = Timestamp::from_millisecond(at_ms).unwrap_or_default().to_zoned_datetime(zone);
    // Only an expression that begins with the second has more fields than five.
    let has_seconds = schedule.terms.cron.split_whitespace().count() > 5;
    time.strftime(if has_seconds { "%a %Y-%m-%d %H:%M:%S %Z" } else { "%a %Y-%m-%d %H:%M %Z" }).to_string()
}
