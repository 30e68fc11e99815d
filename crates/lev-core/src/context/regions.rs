//! What the regions hold, how large they may be, and how the model reads them.
//!
//! Invariant: a region that a stage hides keeps its content. The region `conversation` holds only its summary.

use std::fmt::Write;

use indexmap::IndexMap;
use lev_blueprint::{Admission, CONVERSATION, Region, RegionKind, Seed, TASK};
use lev_protocol::text::excerpt;
use serde::{Deserialize, Serialize};

use crate::context::window::bytes;
use crate::{Event, Run};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Origin {
    Seed,
    /// By the run's own model, which therefore need not read it.
    Written,
    /// A tool's result, or a text from another run.
    Received,
    Summary,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Item {
    /// Counted from 1 in each region.
    pub id: u32,
    pub key: Option<String>,
    pub text: String,
    pub origin: Origin,
    /// How many replies the run had had. Until it has one more, the model has not read the item.
    pub born: u32,
    pub done: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Shelf {
    items: Vec<Item>,
    added: u32,
}

/// In the order in which they were first filled, so that a new one comes last in the prompt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Regions(IndexMap<String, Shelf>);

impl Regions {
    pub fn items(&self, region: &str) -> &[Item] {
        self.0.get(region).map_or(&[], |shelf| &shelf.items)
    }

    pub fn next_id(&self, region: &str) -> u32 {
        self.0.get(region).map_or(0, |shelf| shelf.added) + 1
    }

    pub fn item_mut(&mut self, region: &str, wanted: impl Fn(&Item) -> bool) -> Option<&mut Item> {
        self.0.get_mut(region)?.items.iter_mut().find(|item| wanted(item))
    }

    /// It takes the place of an item with the same key.
    pub fn add(&mut self, region: &str, key: Option<String>, text: String, origin: Origin, born: u32) {
        let shelf = self.0.entry(region.to_owned()).or_default();
        shelf.items.retain(|item| key.is_none() || item.key != key);
        shelf.added += 1;
        let item = Item { id: shelf.added, key, text, origin, born, done: false };
        // A summary stands for what came before the rest.
        let leading = shelf.items.iter().take_while(|item| item.origin == Origin::Summary).count();
        shelf.items.insert(if origin == Origin::Summary { leading } else { shelf.items.len() }, item);
    }

    pub fn remove(&mut self, region: &str, unwanted: impl Fn(&Item) -> bool) {
        if let Some(shelf) = self.0.get_mut(region) {
            shelf.items.retain(|item| !unwanted(item));
        }
    }
}

/// A region with its content and its budget.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub name: &'a str,
    pub region: &'a Region,
    pub items: &'a [Item],
    pub budget_bytes: usize,
}

impl<'a> View<'a> {
    /// Whether it refuses a write when full. Other regions make room.
    pub fn keeps_all(self) -> bool {
        matches!(self.region.kind, RegionKind::Pinned | RegionKind::Checklist | RegionKind::Custom)
            || self.region.admission == Admission::Reject
    }

    /// The task is the first message, so the prompt does not repeat it.
    pub fn prompted(self) -> impl Iterator<Item = &'a Item> + Clone {
        let is_task = self.name == TASK && self.region.takes_task(TASK);
        self.items.iter().filter(move |item| !(is_task && item.origin == Origin::Seed))
    }

    fn shown(self, item: &Item) -> &str {
        let limit = if item.origin == Origin::Seed { self.budget_bytes } else { usize::MAX };
        &item.text[..item.text.floor_char_boundary(limit)]
    }

    pub fn bytes_of(self, item: &Item) -> usize {
        self.shown(item).len() + item.key.as_ref().map_or(0, String::len)
    }

    pub fn used_bytes(self) -> usize {
        self.prompted().map(|item| self.bytes_of(item)).sum()
    }

    pub fn render(self, items: impl IntoIterator<Item = &'a Item>) -> String {
        let (mut text, is_list) = (String::new(), self.region.kind == RegionKind::Checklist);
        for item in items {
            if !text.is_empty() {
                text.push_str(if is_list { "\n" } else { "\n\n" });
            }
            let _ = match &item.key {
                _ if is_list => write!(text, "- [{}] {}. ", if item.done { 'x' } else { ' ' }, item.id),
                Some(key) => writeln!(text, "### {key}"),
                None => Ok(()),
            };
            let shown = self.shown(item);
            text.push_str(shown.trim_end());
            if shown.len() < item.text.len() {
                let _ = write!(text, "\n[the last {} bytes did not fit]", item.text.len() - shown.len());
            }
        }
        text
    }
}

impl Run {
    pub(crate) fn view_of<'a>(&'a self, name: &'a str, region: &'a Region) -> View<'a> {
        let budget_bytes = bytes(region.budget_tokens(self.window_of(name)));
        View { name, region, items: self.regions.items(name), budget_bytes }
    }

    /// A region that the present stage sees.
    pub(crate) fn view<'a>(&'a self, name: &'a str) -> Option<View<'a>> {
        Some(self.view_of(name, self.blueprint.region(self.stage(), name)?))
    }

    /// A region as the present stage has it, or else as the first stage that sees it does.
    pub(crate) fn any_view<'a>(&'a self, name: &'a str) -> Option<View<'a>> {
        let mut stages = [self.stage()].into_iter().chain(self.blueprint.stages.values());
        let region = stages.find_map(|stage| self.blueprint.region(stage, name));
        Some(self.view_of(name, region.or(self.blueprint.context.regions.get(name))?))
    }

    /// The regions that are part of the system prompt.
    pub(crate) fn views(&self) -> impl Iterator<Item = View<'_>> {
        let filled = self.regions.0.iter().filter(|(name, shelf)| *name != CONVERSATION && !shelf.items.is_empty());
        filled.filter_map(|(name, _)| self.view(name)).filter(|view| view.prompted().next().is_some())
    }

    /// Tells the user, once, of a text of theirs that the model sees only the start of.
    pub(crate) fn report_cut_seed(&self) -> Option<Event> {
        let mut untold = self.views().filter(|view| !self.cut_seeds.contains(view.name));
        untold.find_map(|view| {
            // A listing by a command or a tool is meant to fill whatever room there is.
            if view.region.seed.as_ref().is_some_and(Seed::acts) {
                return None;
            }
            let item = view.prompted().find(|item| view.shown(item).len() < item.text.len())?;
            let text = format!(
                "the model sees only the first {} of {} bytes in the region `{}`, which start with \"{}\"; shorten \
                 the text, raise that region's budget or use a model with a larger window",
                view.shown(item).len(),
                item.text.len(),
                view.name,
                excerpt(&item.text, 60),
            );
            Some(Event::SeedCut { region: view.name.to_owned(), text })
        })
    }

    pub(crate) fn is_filled(&self, region: &str) -> bool {
        region == CONVERSATION || self.regions.items(region).iter().any(|item| !item.text.trim().is_empty())
    }

    /// For a worker that shares the blueprint. It has a task of its own.
    pub fn seeds(&self) -> Vec<(String, String)> {
        self.seeds.clone().into_iter().collect()
    }
}
