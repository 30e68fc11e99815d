//! The `context_*` and `todo_*` tools.
//!
//! Invariant: a model reaches only the regions that its stage sees, and a write is taken whole or refused.

use lev_blueprint::{Admission, CONVERSATION, RegionKind, STAGE_INSTRUCTIONS};
use lev_protocol::text::{counted, excerpt};
use lev_protocol::{CallResult, CallStatus};
use serde_json::Value;

use crate::calls::HEADING_BYTES;
use crate::calls::own_tools::{Attach, Deed, Delete, List, Read, Todo, Write, plain};
use crate::context::regions::{Item, View};
use crate::context::window::tokens;
use crate::{Event, Run, ToolCall};

/// The markup around one item.
const ITEM_BYTES: usize = 16;

/// The item that a call names, or `None` if it names none.
fn picked<'a>(view: View<'a>, key: Option<&String>, index: Option<usize>) -> Result<Option<&'a Item>, String> {
    let (item, missing) = match (key, index) {
        (Some(key), _) => (view.items.iter().find(|it| it.key.as_ref() == Some(key)), format!("the key `{key}`")),
        (None, Some(index)) => (view.items.get(index), format!("the index {index}")),
        (None, None) => return Ok(None),
    };
    item.map(Some).ok_or_else(|| format!("`{}` has no entry with {missing}; context_list shows its entries", view.name))
}

impl Run {
    pub(crate) fn seen<'a>(&'a self, name: &'a str) -> Result<View<'a>, String> {
        self.view(name).ok_or_else(|| {
            let names: Vec<_> = self.blueprint.layout(self.stage()).map(|(name, _)| name).collect();
            format!("there is no region `{}` in this stage, which has: {}", excerpt(name, 80), names.join(", "))
        })
    }

    pub(crate) fn writable<'a>(&'a self, name: &'a str) -> Result<View<'a>, String> {
        if [CONVERSATION, STAGE_INSTRUCTIONS].contains(&name) {
            return Err(format!("`{name}` is kept by lev and cannot be changed; use another region"));
        }
        self.seen(name)
    }

    /// The most that can be added to a region after `freed_bytes` have left it.
    pub(crate) fn free_bytes(&self, view: View<'_>, freed_bytes: usize) -> usize {
        if !view.keeps_all() {
            return view.budget_bytes;
        }
        let in_window = (self.pinnable_bytes() + freed_bytes).saturating_sub(ITEM_BYTES + view.name.len());
        (view.budget_bytes + freed_bytes).saturating_sub(view.used_bytes()).min(in_window)
    }

    pub(crate) fn admit(&self, view: View<'_>, added_bytes: usize, freed_bytes: usize) -> Result<(), String> {
        match self.free_bytes(view, freed_bytes) {
            free if added_bytes > free => Err(format!(
                "this takes {} tokens and `{}` has room for {}, so nothing was written; write less, or delete something",
                tokens(added_bytes),
                view.name,
                free / 4
            )),
            _ => Ok(()),
        }
    }

    pub(crate) fn write_region(&self, Write { region, content, key }: Write, replaces: bool) -> Result<Deed, String> {
        let (view, key) = (self.writable(&region)?, key.filter(|key| !key.is_empty()));
        if key.is_none() && view.region.kind == RegionKind::Hashmap {
            return Err(format!("`{region}` keeps its entries by key, so give a `key`"));
        }
        let replaced = view.prompted().filter(|item| if key.is_some() { item.key == key } else { replaces });
        let freed: usize = replaced.map(|item| view.bytes_of(item)).sum();
        let added =
            content.len() + if replaces || freed == 0 { key.as_ref().map_or(0, String::len) } else { freed + 1 };
        self.admit(view, added, freed)?;
        let kept = view.items.iter().filter(|item| if key.is_some() { item.key != key } else { !replaces }).count();
        if view.region.admission == Admission::Reject && crate::context::window::most_items(view.region) <= kept {
            return Err(format!("`{region}` holds as many entries as it may, so nothing was written; delete one"));
        }
        let text = format!("{} `{region}`", if replaces { "written to" } else { "added to" });
        Ok(Deed::Done(vec![Event::RegionWritten { region, key, text: content, replaces }], text))
    }

    /// All that a region holds, as text.
    pub(crate) fn content_of(&self, view: View<'_>) -> String {
        match view.name {
            STAGE_INSTRUCTIONS => self.instructions(),
            CONVERSATION => {
                let mut entries = self.conversation.entries().map(crate::context::compaction::transcribe);
                let parts: Vec<_> = entries.next().into_iter().chain(self.stand_ins()).chain(entries).collect();
                parts.join("\n\n")
            }
            _ => View { budget_bytes: usize::MAX, ..view }.render(view.items),
        }
    }

    pub(crate) fn read_region(&self, Read { region, key, index }: &Read) -> Result<Deed, String> {
        let view = self.seen(region)?;
        let mut text = picked(view, key.as_ref(), *index)?.map_or_else(|| self.content_of(view), |it| it.text.clone());
        crate::context::window::cut(&mut text, self.room_bytes() / 3);
        Ok(Deed::Done(Vec::new(), if text.is_empty() { format!("`{region}` is empty") } else { text }))
    }

    pub(crate) fn delete_items(&self, Delete { region, key, index, oldest }: &Delete) -> Result<Deed, String> {
        let view = self.writable(region)?;
        let count = oldest.as_ref().and_then(|it| it.as_u64().or(it.as_bool().map(u64::from))).filter(|it| *it > 0);
        let dropped: Vec<_> = match (picked(view, key.as_ref(), *index)?, count) {
            (Some(item), _) => vec![item.id],
            (None, Some(count)) => view.items.iter().take(count as usize).map(|item| item.id).collect(),
            (None, None) => return Err("say what to delete with `key`, `index` or `oldest`".into()),
        };
        let text = format!("deleted {} from `{region}`", counted(dropped.len(), "item"));
        Ok(Deed::Done(vec![Event::RegionTrimmed { region: region.clone(), dropped }], text))
    }

    pub(crate) fn list_regions(&self, List { region }: &List) -> Result<Deed, String> {
        let heading = |view: View<'_>| {
            let report = self.report_on(view, false);
            let (kind, items) = (&report.kind, counted(report.entries, "item"));
            format!("{} ({kind}): {items}, {} of {} tokens", view.name, report.used_tokens, report.budget_tokens)
        };
        let lines: Vec<_> = match region.as_deref().filter(|region| !region.is_empty()) {
            None => self.blueprint.layout(self.stage()).map(|(name, it)| heading(self.view_of(name, it))).collect(),
            Some(region) => {
                let view = self.seen(region)?;
                let line = |(index, item): (usize, &Item)| {
                    let key = item.key.as_ref().map(|key| format!("[{key}] ")).unwrap_or_default();
                    format!("{index}: {key}{}", excerpt(&item.text, 100))
                };
                [heading(view)].into_iter().chain(view.items.iter().enumerate().map(line)).collect()
            }
        };
        Ok(Deed::Done(Vec::new(), lines.join("\n")))
    }

    /// Moves a file that `context_attach` has read into its region. `None` for any other call.
    pub(crate) fn take_attachment(&self, call: &ToolCall, result: &CallResult) -> Option<Vec<Event>> {
        let is_attach = call.tool == "context_attach" && self.class_of(&call.tool).is_some();
        let Attach { region, path, key } = is_attach.then(|| call.parse().ok())??;
        let admitted = self.writable(&region).and_then(|view| self.admit(view, result.text.len() + HEADING_BYTES, 0));
        Some(match admitted {
            _ if result.status != CallStatus::Completed => vec![Event::finished(call, result.clone())],
            Err(why) => vec![Event::finished(call, CallResult::failed(why))],
            Ok(()) => {
                let routed = Event::ResultRouted { call: call.id, region, key: key.or(Some(path)) };
                vec![Event::finished(call, result.clone()), routed]
            }
        })
    }

    fn checklist<'a>(&'a self, region: &'a str) -> Result<View<'a>, String> {
        let view = self.seen(region)?;
        if view.region.kind != RegionKind::Checklist {
            return Err(format!("`{region}` is not a checklist; its kind is {}", view.region.kind.as_str()));
        }
        Ok(view)
    }

    pub(crate) fn add_todo(&self, Todo { region, item }: Todo) -> Result<Deed, String> {
        self.admit(self.checklist(&region)?, item.len(), 0)?;
        let text = format!("added to `{region}` with the id {}", self.regions.next_id(&region));
        Ok(Deed::Done(vec![Event::RegionWritten { region, key: None, text: item, replaces: false }], text))
    }

    pub(crate) fn mark_todo(&self, region: String, id: &Value, note: Option<String>) -> Result<Deed, String> {
        let (view, id) = (self.checklist(&region)?, excerpt(&plain(id), 40));
        let item = view.items.iter().find(|item| item.id.to_string() == id.trim_start_matches('#'));
        let item = item.ok_or_else(|| format!("`{region}` has no item with the id {id}"))?.id;
        self.admit(view, note.as_ref().map_or(0, |note| note.len() + ITEM_BYTES), 0)?;
        let text = format!("item {item} {}", if note.is_some() { "has the note" } else { "is done" });
        Ok(Deed::Done(vec![Event::ItemMarked { region, item, note }], text))
    }
}
