//! The menu under the editor, which offers commands, their arguments, files or earlier messages.

use std::ops::Range;

use lev_client::transcript::{MODES, mode_meaning, mode_name};
use lev_dash::text::{ACCENT, DIM, PLAIN, Row, cells, drawn, fit};
use lev_protocol::SlashCommand;
use lev_protocol::text::excerpt;
use ratatui::text::{Line, Span};

use super::file_index::FileIndex;
use super::mentions::{self, Mention};
use super::slash;

const MAX_OFFERS: usize = 50;
pub const MAX_ROWS: usize = 8;

/// One entry of the menu.
pub struct Offer {
    label: String,
    detail: String,
    /// What takes the place of the text that is being completed.
    pub text: String,
    /// The line is whole with it, so Enter also enters the line.
    pub finishes_line: bool,
}

/// What can stand in the place of a part of the editor's text. It has at least one offer.
pub struct Menu {
    pub range: Range<usize>,
    offers: Vec<Offer>,
    selected: usize,
}

impl Menu {
    fn new(range: Range<usize>, offers: Vec<Offer>) -> Option<Self> {
        if offers.is_empty() { None } else { Some(Self { range, offers, selected: 0 }) }
    }

    /// Completes a command's name, or the argument of `/mode` or `/model`.
    pub fn of_command(line: &str, listed: &[SlashCommand], models: &[String]) -> Option<Self> {
        let typed = line.strip_prefix('/')?;
        let offers = match typed.split_once(' ') {
            None => command_offers(typed, listed),
            Some(("mode", start)) => mode_offers(start),
            Some(("model", part)) => model_offers(part, models),
            Some(_) => return None,
        };
        Self::new(0..line.len(), offers)
    }

    pub fn of_files(mention: &Mention, index: &FileIndex, width: usize) -> Option<Self> {
        let offer = |path: &str| Offer {
            label: end_of_path(path, width.saturating_sub(2)),
            detail: String::new(),
            text: mentions::spelled(path),
            finishes_line: path == mention.path,
        };
        Self::new(mention.range.clone(), index.best_matches(mention.path, MAX_OFFERS).into_iter().map(offer).collect())
    }

    /// Offers the earlier messages that contain `part`, the newest first.
    pub fn of_history(part: &str, entries: &[String]) -> Option<Self> {
        let wanted = part.to_lowercase();
        let matches = entries.iter().rev().filter(|entry| entry.to_lowercase().contains(&wanted));
        let offer = |entry: &String| Offer {
            label: excerpt(entry, 200),
            detail: String::new(),
            text: entry.clone(),
            finishes_line: false,
        };
        Self::new(0..part.len(), matches.take(MAX_OFFERS).map(offer).collect())
    }

    pub fn selected(&self) -> &Offer {
        &self.offers[self.selected]
    }

    /// Selects the offer with this text, if there is one.
    pub fn select(&mut self, text: &str) {
        if let Some(position) = self.offers.iter().position(|offer| offer.text == text) {
            self.selected = position;
        }
    }

    pub fn select_next(&mut self) {
        self.selected = (self.selected + 1) % self.offers.len();
    }

    pub fn select_previous(&mut self) {
        self.selected = (self.selected + self.offers.len() - 1) % self.offers.len();
    }

    pub fn rows(&self, width: usize, max_rows: usize) -> Vec<Row> {
        let label_cells = self.offers.iter().map(|offer| cells(&offer.label)).max().unwrap_or(0).min(width / 2);
        let mut rows = Vec::new();
        for number in window(self.offers.len(), self.selected, max_rows) {
            let offer = &self.offers[number];
            let (mark, style) = if number == self.selected { ("❯ ", ACCENT) } else { ("  ", PLAIN) };
            let mut spans = vec![Span::styled(mark, style)];
            if offer.detail.is_empty() {
                spans.push(Span::styled(drawn(&offer.label), style));
            } else {
                spans.push(Span::styled(fit(&offer.label, label_cells), style));
                spans.push(Span::styled(format!("  {}", drawn(&offer.detail)), DIM));
            }
            rows.push(Line::from(spans));
        }
        rows
    }
}

/// A path that is too wide loses its first folders, because its name matters most.
fn end_of_path(path: &str, width: usize) -> String {
    let mut shown = path.to_owned();
    for (slash, _) in path.trim_end_matches('/').match_indices('/') {
        if cells(&shown) <= width {
            break;
        }
        shown = format!("…{}", &path[slash..]);
    }
    shown
}

/// The entries of a list that are shown, if there is room for `max_rows` and the selected one must be among them.
pub fn window(length: usize, selected: usize, max_rows: usize) -> Range<usize> {
    let count = max_rows.max(1).min(length);
    let first = selected.saturating_sub(count / 2).min(length - count);
    first..first + count
}

/// The commands whose name, or a part of it after a colon, starts as typed. One with just that name is first.
fn command_offers(start: &str, listed: &[SlashCommand]) -> Vec<Offer> {
    let mut commands = slash::all_commands(listed);
    commands.retain(|command| command.name.starts_with(start) || command.name.contains(&format!(":{start}")));
    commands.sort_by_key(|command| command.name != start);
    let offer = |command: SlashCommand| Offer {
        label: slash::synopsis(&command),
        detail: excerpt(&command.description, 200),
        text: format!("/{} ", command.name),
        finishes_line: command.name == start || command.argument_hint.is_none(),
    };
    commands.into_iter().map(offer).collect()
}

fn mode_offers(start: &str) -> Vec<Offer> {
    let offer = |mode| Offer {
        label: mode_name(mode).into(),
        detail: mode_meaning(mode).into(),
        text: format!("/mode {}", mode_name(mode)),
        finishes_line: true,
    };
    MODES.into_iter().filter(|mode| mode_name(*mode).starts_with(start)).map(offer).collect()
}

/// The models whose name holds `part`. One with just that name, after its provider's or not, is first.
fn model_offers(part: &str, models: &[String]) -> Vec<Offer> {
    let mut models: Vec<_> = models.iter().filter(|model| model.contains(part)).collect();
    models.sort_by_key(|model| *model != part && !model.ends_with(&format!("/{part}")));
    let offer = |model: &String| Offer {
        label: model.clone(),
        detail: String::new(),
        text: format!("/model {model}"),
        finishes_line: true,
    };
    models.into_iter().map(offer).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The text of each offer, with `!` after one that Enter would also enter.
    fn offered(line: &str) -> Vec<String> {
        let command = |name: &str, hint: Option<&str>| SlashCommand {
            name: name.into(),
            description: "Does it".into(),
            argument_hint: hint.map(Into::into),
        };
        let listed = [command("deploy", Some("<where>")), command("git:done", None), command("diff", Some("<x>"))];
        let models = ["a/big-mini".to_owned(), "a/big".to_owned(), "b/other".to_owned()];
        let offers = Menu::of_command(line, &listed, &models).map_or(Vec::new(), |menu| menu.offers);
        offers.into_iter().map(|offer| offer.text + if offer.finishes_line { "!" } else { "" }).collect()
    }

    #[test]
    fn the_users_commands_are_offered_after_the_built_in_ones() {
        assert_eq!(offered("/d"), ["/diff !", "/deploy ", "/git:done !"]);
        assert_eq!(offered("/deploy"), ["/deploy !"]);
        assert_eq!(offered("/deploy now"), [""; 0]);
        assert_eq!(offered("/etc/hosts"), [""; 0]);
    }

    #[test]
    fn an_exact_name_is_offered_first() {
        assert_eq!(offered("/mode"), ["/mode !", "/model "]);
        assert_eq!(offered("/mode a"), ["/mode ask!", "/mode auto!"]);
        assert_eq!(offered("/model big"), ["/model a/big!", "/model a/big-mini!"]);
    }
}
