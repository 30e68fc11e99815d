//! A run seen from inside: its stages and its regions.

use indexmap::IndexSet;
use lev_blueprint::{CONVERSATION, Condition, STAGE_INSTRUCTIONS};
use lev_protocol::{EdgeReport, Inspection, RegionReport, StageReport};

use crate::context::regions::View;
use crate::context::window::tokens;
use crate::{Entry, ModelChoice, Run};

impl Run {
    /// `content` adds each region's text.
    pub fn inspect(&self, content: bool) -> Inspection {
        let stages = [self.stage()].into_iter().chain(self.blueprint.stages.values());
        let names: IndexSet<_> = stages.flat_map(|stage| self.blueprint.layout(stage)).map(|(name, _)| name).collect();
        let views = names.into_iter().filter_map(|name| self.any_view(name));
        Inspection {
            run_id: self.id.clone(),
            stages: (0..self.blueprint.stages.len()).map(|index| self.report_on_stage(index)).collect(),
            path: self.path.iter().copied().collect(),
            regions: views.map(|view| self.report_on(view, content)).collect(),
            used_tokens: self.measure(0).estimate_tokens(),
            window_tokens: self.window_tokens(),
        }
    }

    fn report_on_stage(&self, index: usize) -> StageReport {
        let (name, stage) = self.blueprint.stage(index);
        let implied = stage.merges_into().or(self.blueprint.falls_through_to(index));
        let implied = implied.filter(|to| stage.edges().all(|(declared, _)| declared != *to));
        let edges = implied.map(|to| (to, Condition::Always)).into_iter();
        let edges = edges.chain(stage.edges().map(|(to, edge)| (to, edge.condition)));
        let current = index == self.stage_index;
        StageReport {
            name: name.to_owned(),
            index,
            description: stage.description.clone(),
            current,
            model: if current { self.model() } else { self.first_model(index) }.map(ModelChoice::name),
            totals: self.totals[index],
            edges: edges.map(|(to, it)| EdgeReport { to: to.to_owned(), condition: it.as_str().to_owned() }).collect(),
        }
    }

    pub(crate) fn report_on(&self, view: View<'_>, content: bool) -> RegionReport {
        let held: usize = view.items.iter().map(|item| view.bytes_of(item)).sum();
        let (entries, bytes) = match view.name {
            CONVERSATION => {
                let entries = || self.conversation.entries();
                (
                    view.items.len() + entries().map(Entry::items).sum::<usize>(),
                    held + entries().map(Entry::bytes).sum::<usize>(),
                )
            }
            STAGE_INSTRUCTIONS => (1, self.instructions().len()),
            _ => (view.items.len(), held),
        };
        RegionReport {
            name: view.name.to_owned(),
            kind: view.region.kind.as_str().to_owned(),
            hidden: self.view(view.name).is_none(),
            used_tokens: tokens(bytes),
            budget_tokens: tokens(view.budget_bytes),
            entries,
            content: content.then(|| self.content_of(view)),
        }
    }
}
