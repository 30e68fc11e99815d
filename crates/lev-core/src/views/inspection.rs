//! A run seen from inside: its stages and its regions.

use indexmap::IndexSet;
use lev_blueprint::{CONVERSATION, Condition, STAGE_INSTRUCTIONS};
use lev_protocol::{EdgeReport, Inspection, RegionReport, StageReport};

use crate::context::regions::RegionView;
use crate::context::size::tokens;
use crate::{Entry, ModelChoice, Run};

impl Run {
    /// The run as `lev inspect` shows it. `with_content` adds each region's text.
    pub fn inspect(&self, with_content: bool) -> Inspection {
        let blueprint = self.blueprint();
        // The regions of the present stage come first.
        let mut names = IndexSet::new();
        for stage in [self.stage()].into_iter().chain(blueprint.stages.values()) {
            names.extend(blueprint.layout(stage).map(|(name, _)| name));
        }
        let views = names.into_iter().filter_map(|name| self.any_view(name));
        Inspection {
            run_id: self.id().clone(),
            stages: (0..blueprint.stages.len()).map(|index| self.report_on_stage(index)).collect(),
            path: self.stages().path().collect(),
            regions: views.map(|view| self.report_on_region(view, with_content)).collect(),
            used_tokens: self.measure(0).tokens(),
            window_tokens: self.models().window_tokens(),
        }
    }

    fn report_on_stage(&self, index: usize) -> StageReport {
        let (name, stage) = self.blueprint().stage(index);
        let edge = |to: &str, condition: Condition| EdgeReport { to: to.into(), condition: condition.as_str().into() };
        let mut edges = Vec::new();
        if let Some(implied) = stage.merges_into().or(self.blueprint().falls_through_to(index))
            && stage.edges().all(|(declared, _)| declared != implied)
        {
            edges.push(edge(implied, Condition::Always));
        }
        edges.extend(stage.edges().map(|(to, declared)| edge(to, declared.condition)));

        let is_current = index == self.stage_index();
        let model = if is_current { self.models().current() } else { self.models().first_of(index) };
        StageReport {
            name: name.to_owned(),
            index,
            description: stage.description.clone(),
            current: is_current,
            model: model.map(ModelChoice::name),
            totals: self.stages().totals(index),
            edges,
        }
    }

    pub(crate) fn report_on_region(&self, view: RegionView<'_>, with_content: bool) -> RegionReport {
        let mut entries = view.items.len();
        let mut bytes = view.total_bytes(view.items);
        if view.name == CONVERSATION {
            let conversation = self.context().conversation();
            entries += conversation.entries().map(Entry::message_count).sum::<usize>();
            bytes += conversation.bytes();
        } else if view.name == STAGE_INSTRUCTIONS {
            entries = 1;
            bytes = self.instructions().len();
        }
        RegionReport {
            name: view.name.to_owned(),
            kind: view.region.kind.as_str().to_owned(),
            hidden: self.view(view.name).is_none(),
            used_tokens: tokens(bytes),
            budget_tokens: tokens(view.budget_bytes),
            entries,
            content: if with_content { Some(self.content_of(view)) } else { None },
        }
    }
}
