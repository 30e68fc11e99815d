//! Edges, their gates and transforms, and the graph that they make.

use super::{CheckedStage, Checker, KeyPath, join};
use crate::tools::{self, EDIT_FILE, WRITE_FILE};
use crate::{Blueprint, Code, Condition, Edge, Finding, Gate, RegionKind, Severity, Transform};

impl Checker<'_> {
    pub(super) fn graph(&mut self, blueprint: &Blueprint) {
        if blueprint.stages.is_empty() {
            let finding = Finding::error(Code::NoStages, "the blueprint has no stage");
            return self.report(&["stages"], finding.with_fix("add a table such as [stages.work]"));
        }
        if let Some(entry) = &blueprint.agent.entry_stage {
            self.expect_stage(blueprint, &["agent", "entry_stage"], entry);
        }
        // With a name misspelt, the graph is not the one that the author meant.
        if self.findings.iter().any(|(_, finding)| finding.code == Code::UnknownStage) {
            return;
        }
        let entry = blueprint.entry_stage();
        let reached = blueprint.reachable(entry, false);
        if !reached.iter().enumerate().any(|(index, is_reached)| *is_reached && blueprint.may_end_at(index)) {
            let (name, _) = blueprint.stage(entry);
            let finding = Finding::error(Code::NoEnd, format!("no path from stage `{name}` leads to an end"));
            let fix = "give a stage an empty `transitions` table, or `allow_complete = true`";
            self.report(&["stages", name], finding.with_fix(fix));
        }
        for (name, _) in blueprint.stages.keys().zip(blueprint.reachable(entry, true)).filter(|(_, reached)| !reached) {
            let finding = Finding::warning(Code::UnreachableStage, format!("no path leads to stage `{name}`"));
            self.report(&["stages", name], finding.with_fix("add an edge to it, or remove it"));
        }
    }

    pub(super) fn edges(&mut self, checked: &CheckedStage<'_>) {
        for (target, edge) in checked.stage.edges() {
            let key = checked.key(&["transitions", target]);
            self.expect_stage(checked.blueprint, &key, target);
            if target == checked.name && checked.stage.max_revisits.is_none() {
                let finding =
                    Finding::error(Code::EndlessLoop, format!("stage `{target}` leads to itself without limit"));
                self.report(&key, finding.with_fix("set the stage's `max_revisits`"));
            }
            self.thresholds(&key, edge);
            self.transform(&join(&key, &["transform_config"]), edge);
            if let Some(gate) = &edge.gate {
                let key = join(&key, &["gate"]);
                self.gate(checked, &key, gate);
                if edge.condition != Condition::Always {
                    self.no_effect(&key, &format!("an edge on `{}` skips its gate", edge.condition.as_str()));
                }
            }
        }
    }

    fn thresholds(&mut self, key: &KeyPath<'_>, edge: &Edge) {
        let thresholds = [
            ("stuck_after_iterations", edge.stuck_after_iterations),
            ("stuck_after_minutes", edge.stuck_after_minutes),
            ("stuck_after_same_file_edits", edge.stuck_after_same_file_edits),
            ("stuck_after_tool_calls", edge.stuck_after_tool_calls),
        ];
        let is_stuck = edge.condition == Condition::Stuck;
        if is_stuck && thresholds.iter().all(|(_, count)| count.unwrap_or(0) == 0) {
            let names = thresholds.map(|(name, _)| format!("`{name}`")).join(", ");
            let finding = Finding::error(Code::StuckThreshold, "a `stuck` edge needs a threshold above 0");
            return self.report(key, finding.with_fix(format!("set one of {names}")));
        }
        for (name, count) in thresholds {
            let key = join(key, &[name]);
            match count {
                Some(0) => self.no_effect(&key, "a threshold of 0 is switched off"),
                Some(_) if !is_stuck => {
                    let finding = Finding::error(Code::StuckThreshold, format!("`{name}` belongs on a `stuck` edge"));
                    self.report(&key, finding.with_fix("set `condition = \"stuck\"`, or remove it"));
                }
                Some(_) | None => {}
            }
        }
    }

    fn transform(&mut self, key: &KeyPath<'_>, edge: &Edge) {
        let config = &edge.transform_config;
        let lists = [("carry", &config.carry), ("compact", &config.compact), ("clear", &config.clear)];
        for (list, regions) in lists.into_iter().filter(|(_, regions)| !regions.is_empty()) {
            if edge.transform != Transform::Custom {
                self.no_effect(&join(key, &[list]), "only `transform = \"custom\"` reads it");
                continue;
            }
            for region in regions {
                self.expect_region(Severity::Warning, &join(key, &[list, region]), region);
            }
        }
        match edge.transform {
            Transform::Direct | Transform::Clear => {
                self.no_effect_if_set(key, &["compact_prompt"], "the edge summarises nothing")
            }
            Transform::Compact | Transform::Custom => {}
        }
    }

    fn gate(&mut self, checked: &CheckedStage<'_>, key: &KeyPath<'_>, gate: &Gate) {
        let single = [
            ("region", gate.region.as_ref()),
            ("require_region_updated", gate.require_region_updated.as_ref()),
            ("require_region_entries", gate.require_region_entries.as_ref().map(|entries| &entries.region)),
            ("require_no_open_items", gate.require_no_open_items.as_ref()),
        ];
        let single = single.into_iter().filter_map(|(name, region)| Some((name, region?)));
        for (name, region) in single.chain(gate.require_regions.iter().map(|region| ("require_regions", region))) {
            let key = join(key, &[name, region]);
            if !self.expect_region(Severity::Error, &key, region) {
                continue;
            }
            match (name, checked.blueprint.region(checked.stage, region)) {
                ("require_region_updated", None) => {
                    let message = format!("the gate waits for a change to `{region}`, which the stage cannot see");
                    self.report(&key, Finding::warning(Code::HiddenRegion, message));
                }
                ("require_no_open_items", Some(seen)) if seen.kind != RegionKind::Checklist => {
                    self.no_effect(&key[..key.len() - 1], &format!("`{region}` is not a checklist"));
                }
                _ => {}
            }
        }
        if !gate.require_modifications {
            return self.no_effect_if_set(key, &["tools", "region"], "only `require_modifications = true` reads it");
        }
        for tool in &gate.tools {
            self.expect_tool(checked.blueprint, &join(key, &["tools", tool]), tool);
        }
        // A listed tool that is missing here has a warning of its own.
        let is_listed =
            |tool: &str| checked.offered.contains(tool) || checked.stage.offers(tool) || tool.contains("__");
        let mut modifying = gate.tools.iter().map(|tool| tools::canonical(tool)).chain([WRITE_FILE, EDIT_FILE]);
        if gate.region.is_none() && !modifying.any(is_listed) {
            let message = format!("the gate requires modifications, and stage `{}` can make none", checked.name);
            let fix = "offer `write_file` or `edit_file`, or name one of the stage's tools in the gate's `tools`";
            self.report(
                &join(key, &["require_modifications"]),
                Finding::error(Code::ImpossibleGate, message).with_fix(fix),
            );
        }
    }
}
