//! `lev search`.

use std::process::ExitCode;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use lev_protocol::text::excerpt;
use lev_protocol::{Error, Home, MAX_SEARCH_HITS, Search, SearchHit, Snippet};
use serde_json::json;

use crate::terminal::{self, BOLD, DIM, NOTABLE, PLAIN};

#[derive(clap::Args)]
#[command(after_help = "\
A run is found if it has every word, anywhere in its messages, replies and commands.
Case and accents are ignored. Quotes, AND, OR and * are no operators.")]
pub struct Arguments {
    /// The words to look for
    #[arg(allow_hyphen_values = true)]
    text: String,
    /// More of them, so that they need no quotes
    #[arg(value_name = "TEXT", hide = true)]
    more_text: Vec<String>,
    /// Show at most this many runs, newest first [default: 20]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_SEARCH_HITS)))]
    limit: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<ExitCode, Error> {
    let text = [vec![arguments.text], arguments.more_text].concat().join(" ");
    if text.trim().is_empty() {
        return Err(super::usage("there is nothing to search for").with_hint("give a word or several"));
    }
    let results = super::starting_client(home, "search").call(Search { text, limit: arguments.limit }).await?;
    terminal::warn(&results.warnings);

    if arguments.json {
        terminal::json(&json!(results.hits));
    } else if results.hits.is_empty() {
        terminal::aside("no run was found");
    } else {
        let zone = TimeZone::system();
        for hit in &results.hits {
            print_heading(hit, &zone);
            print_snippet(&hit.snippet);
        }
    }
    if results.has_more {
        terminal::aside("older runs match too; add a word, or raise --limit");
    }
    Ok(ExitCode::SUCCESS)
}

fn print_heading(hit: &SearchHit, zone: &TimeZone) {
    let started = Timestamp::from_second(hit.started_at).unwrap_or_default().to_zoned_datetime(zone.clone());
    let title = excerpt(hit.title.as_deref().unwrap_or_default(), 48);
    terminal::write(BOLD, hit.run_id.as_str());
    terminal::line(&format!("  {}  {}  {title}", started.strftime("%Y-%m-%d %H:%M"), hit.status));
}

fn print_snippet(snippet: &Snippet) {
    terminal::write(DIM, &format!("  {}: ", snippet.found_in.as_str()));
    let mut shown = 0;
    for place in &snippet.matches {
        terminal::write(PLAIN, &snippet.text[shown..place.start]);
        terminal::write(NOTABLE, &snippet.text[place.clone()]);
        shown = place.end;
    }
    terminal::line(&snippet.text[shown..]);
}
