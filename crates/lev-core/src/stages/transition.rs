//! What happens on the way from one stage to the next: regions are emptied or summarised, and the model is told.

use lev_blueprint::{Condition, Edge, RegionKind, Transform};
use serde::{Deserialize, Serialize};

use crate::{Event, Run};

/// An edge that a run has decided to take.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transition {
    pub stage: String,
    pub to: String,
    pub condition: Condition,
    /// Why the stage could not end in the normal way.
    pub report: Option<String>,
    /// The regions to summarise before `to` is entered.
    summarised: Vec<String>,
    pub(crate) compact_prompt: Option<String>,
}

/// What an edge does to the regions.
#[derive(Default)]
struct RegionChanges {
    cleared: Vec<String>,
    summarised: Vec<String>,
}

impl Run {
    /// Leaves the stage for `to`. `report` says why, unless the stage has ended in the normal way.
    pub(super) fn leave(&self, to: &str, condition: Condition, report: Option<String>) -> Vec<Event> {
        let edge = self.stage().edges().find(|(target, edge)| *target == to && edge.condition == condition);
        let changes = edge.map(|(_, edge)| self.region_changes(edge)).unwrap_or_default();

        let mut events = Vec::new();
        if let Some(report) = &report {
            events.push(Event::Noticed { text: report.clone() });
        }
        events.push(Event::StageLeft(Box::new(Transition {
            stage: self.stage_name().to_owned(),
            to: to.to_owned(),
            condition,
            report,
            summarised: changes.summarised,
            compact_prompt: edge.and_then(|(_, edge)| edge.transform_config.compact_prompt.clone()),
        })));
        events.extend(changes.cleared.into_iter().map(|region| Event::RegionCleared { region }));
        events
    }

    fn region_changes(&self, edge: &Edge) -> RegionChanges {
        let config = &edge.transform_config;
        let not_carried =
            |names: &[String]| names.iter().filter(|name| !config.carry.contains(name)).cloned().collect();
        let mut changes = RegionChanges::default();
        match edge.transform {
            Transform::Direct => {}
            Transform::Clear => changes.cleared = self.transient_regions(),
            Transform::Compact => changes.summarised = self.transient_regions(),
            Transform::Custom => {
                changes.cleared = not_carried(&config.clear);
                changes.summarised = not_carried(&config.compact);
            }
        }
        changes.cleared.retain(|name| self.context().is_filled(name) && !changes.summarised.contains(name));
        changes
            .summarised
            .retain(|name| self.any_view(name).is_some_and(|view| view.region.summarizable != Some(false)));
        changes
    }

    /// The stage's regions whose content is not meant to last.
    fn transient_regions(&self) -> Vec<String> {
        use RegionKind::{Clearable, Compacting, SlidingWindow, Temporary};
        let layout = self.blueprint().layout(self.stage());
        let transient =
            layout.filter(|(_, region)| matches!(region.kind, SlidingWindow | Temporary | Clearable | Compacting));
        transient.map(|(name, _)| name.to_owned()).collect()
    }

    /// The edge's next summary, or else the entry into its stage.
    pub(super) fn continue_transition(&self, transition: &Transition) -> Vec<Event> {
        if self.can_summarise() {
            for region in &transition.summarised {
                if let Some(summary) = self.summarise_all(region, Some(transition)) {
                    return vec![summary];
                }
            }
        }
        self.enter_stage(transition)
    }

    fn enter_stage(&self, transition: &Transition) -> Vec<Event> {
        let Transition { stage: from, to, condition, report, .. } = transition;
        let (index, _, stage) = self.blueprint().stages.get_full(to).expect("an edge is taken only to a stage");
        let mut events = vec![Event::StageEntered { stage: to.clone(), index }];
        events.extend(self.models().switch_to_first(index));
        events.extend(stage.context.reset.iter().map(|region| Event::RegionCleared { region: region.clone() }));

        let mut text =
            format!("[System] Stage `{from}` is over. You are now in stage `{to}`; follow its instructions.");
        if let Some(report) = report {
            let region = if *condition == Condition::Stuck { "stuck_report" } else { "error_report" };
            if self.blueprint().region(stage, region).is_some() {
                events.push(Event::RegionSeeded { region: region.to_owned(), text: report.clone() });
                text += &format!(" The region `{region}` says why.");
            } else {
                text += &format!(" The reason: {report}");
            }
        }
        events.push(Event::Noted { text });
        events
    }
}
