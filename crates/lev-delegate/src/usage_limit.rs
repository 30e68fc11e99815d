//! Tells from an agent's failure whether it has used up its plan, and when that ends.
//!
//! Only Claude Code's own stream has fields for this. All others have a sentence for people, in local time.

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

/// A stated time has lost its seconds, so the limit may last this much longer.
const ROUNDING: SignedDuration = SignedDuration::from_secs(60);
/// The most words between "hit your" and "limit", as in "hit your weekly Opus limit".
const MAX_LIMIT_NAME_WORDS: usize = 3;

/// A usage limit that the agent's stream has reported in fields.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ReportedLimit {
    pub resets_at_ms: Option<i64>,
}

/// Whether a failure is a plan's usage limit. A rate limit or an empty account is not.
pub(crate) fn is_named_in(failure: &str) -> bool {
    let failure = failure.to_lowercase().replace('_', " ");
    let names_a_limit = |(_, rest): (&str, &str)| {
        let words = rest.split_whitespace().take(MAX_LIMIT_NAME_WORDS + 1);
        words.take_while(|word| *word != "rate").any(|word| word.starts_with("limit"))
    };
    failure.contains("usage limit") || failure.split_once("hit your ").is_some_and(names_a_limit)
}

/// The time zone of a process whose `TZ` is this.
pub(crate) fn zone_of(variable: Option<&str>) -> TimeZone {
    let Some(variable) = variable else {
        // The daemon's own `TZ` is that of whoever started it.
        let machines = std::fs::read("/etc/localtime").ok().and_then(|data| TimeZone::tzif("local", &data).ok());
        return machines.unwrap_or(TimeZone::UTC);
    };
    let name = variable.trim_start_matches(':');
    let in_file = || TimeZone::tzif(name, &std::fs::read(name).ok()?).ok();
    let is_zone_file = name.starts_with('/') && std::path::Path::new(name).is_file();
    let zone = if is_zone_file { in_file() } else { TimeZone::get(name).or_else(|_| TimeZone::posix(name)).ok() };
    zone.unwrap_or(TimeZone::UTC)
}

/// When the limit ends, by the failure's own words. `now` is in the agent's time zone.
pub(crate) fn stated_reset(failure: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let after = |words: &str| Some(failure.split_once(words)?.1);
    let stated = if let Some(rest) = after("ry again at ") {
        // Codex leaves the date out only if it is today's.
        let (date, time) = read_date_and_time(rest, now.date())?;
        date.unwrap_or(now.date()).to_datetime(time).to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp()
    } else if let Some(rest) = after("ry again in ") {
        now.timestamp().checked_add(read_duration(rest)?).ok()?
    } else {
        read_claudes_reset(after("resets ")?, now)?
    };
    stated.checked_add(ROUNDING).ok()
}

/// Reads `2:45am (Asia/Tokyo)` or `Jan 4, 3pm (UTC)`. A bare time is the next such one.
fn read_claudes_reset(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let named_zone = text.split(['(', ')']).nth(1).and_then(|name| TimeZone::get(name).ok());
    let now = now.with_time_zone(named_zone.unwrap_or(now.time_zone().clone()));
    let (date, time) = read_date_and_time(text, now.date())?;
    let on = |date: Date| Some(date.to_datetime(time).to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp());
    if let Some(date) = date {
        return on(date);
    }
    let today = on(now.date())?;
    // A reset that is a little late has not moved to tomorrow.
    let is_long_past = now.timestamp().duration_since(today) > SignedDuration::from_hours(1);
    if is_long_past { on(now.date().tomorrow().ok()?) } else { Some(today) }
}

/// Reads `2:45 AM`, `3pm`, `Jan 4th, 2027 12:45 AM` or `Jan 4 at 3pm` from the start of `text`.
fn read_date_and_time(text: &str, today: Date) -> Option<(Option<Date>, Time)> {
    let text = text.to_lowercase().replace(" am", "am").replace(" pm", "pm");
    let mut words = Vec::new();
    for word in text.split([' ', ',', '.', '\n']).filter(|word| !word.is_empty() && *word != "at").take(4) {
        if let Some(time) = read_time(word) {
            let date = if words.is_empty() { None } else { Some(read_date(&words, today)?) };
            return Some((date, time));
        }
        words.push(word);
    }
    None
}

fn read_time(word: &str) -> Option<Time> {
    Time::strptime("%I:%M%p", word).or_else(|_| Time::strptime("%I%p", word)).ok()
}

/// A date with no year is the next such one.
fn read_date(words: &[&str], today: Date) -> Option<Date> {
    let [month, day, rest @ ..] = words else { return None };
    let day = day.trim_end_matches(char::is_alphabetic);
    let in_year = |year: i16| Date::strptime("%b %d %Y", format!("{month} {day} {year}")).ok();
    if let Some(year) = rest.first() {
        return in_year(year.parse().ok()?);
    }
    in_year(today.year()).filter(|date| *date >= today).or_else(|| in_year(today.year() + 1))
}

/// Reads `5 days 22 hours 11 minutes` or `~30 min` from the start of `text`.
fn read_duration(text: &str) -> Option<SignedDuration> {
    let mut words = text.trim_start_matches('~').split_whitespace();
    let mut total_minutes = None;
    while let (Some(count), Some(unit)) = (words.next(), words.next()) {
        let Ok(count) = count.parse::<u16>() else { break };
        let units = [("day", 24 * 60), ("hour", 60), ("min", 1)];
        let (_, minutes) = units.into_iter().find(|(name, _)| unit.starts_with(name))?;
        *total_minutes.get_or_insert(0) += i64::from(count) * minutes;
    }
    total_minutes.map(SignedDuration::from_mins)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_usage_limit_is_told_from_other_refusals() {
        for failure in [
            "You’ve hit your usage limit. Upgrade to Pro or try again later.",
            "You've hit your 5-hour limit · resets 2:45am (Asia/Tokyo)",
            "Internal error: You've hit your limit",
            r#"{"type":"usage_limit_reached"}"#,
        ] {
            assert!(is_named_in(failure), "{failure}");
        }
        for failure in [
            "exceeded retry limit, last status: 429 Too Many Requests",
            "API Error: Request rejected (429) · This request would exceed your account's rate limit.",
            "Quota exceeded. Check your plan and billing details.",
            "You've hit your rate limit",
            "it hit your server and then ran into a limit",
        ] {
            assert!(!is_named_in(failure), "{failure}");
        }
    }

    #[test]
    fn a_reset_is_read_in_the_agents_time_zone_and_rounded_up() {
        let now = "2026-12-31T14:00:00Z".parse::<Timestamp>().unwrap().to_zoned_datetime(zone_of(Some("JST-9")));
        for (failure, expected) in [
            ("or try again at 11:45 PM.", Some("2026-12-31T14:46:00Z")),
            ("Try again at 2:45 AM.", Some("2026-12-30T17:46:00Z")),
            ("or try again at Jan 4th, 2027 12:45 AM.", Some("2027-01-03T15:46:00Z")),
            ("or try again in 2 days 1 hour 14 minutes.", Some("2027-01-02T15:15:00Z")),
            ("Try again in ~30 min.", Some("2026-12-31T14:31:00Z")),
            ("limit · resets 2:45am", Some("2026-12-31T17:46:00Z")),
            ("limit · resets 3pm (UTC)", Some("2026-12-31T15:01:00Z")),
            ("limit · resets 1:55pm (UTC)", Some("2026-12-31T13:56:00Z")),
            ("limit · resets Jan 4, 3pm (UTC)", Some("2027-01-04T15:01:00Z")),
            ("or try again later.", None),
            ("or try again in a moment", None),
            ("or try again at Feb 30th, 2027 1:00 PM.", None),
            ("or try again at Dec 31st, 9999 11:59 PM.", None),
            ("resets é 25:99pm", None),
        ] {
            let found = stated_reset(failure, &now).map(|at| at.to_string());
            assert_eq!(found.as_deref(), expected, "{failure}");
        }
    }
}
