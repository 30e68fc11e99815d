//! Regions, their seeds, and the keys of a stage that name them.

use super::{CheckedStage, Checker, KeyPath, join};
use crate::*;

/// The keys that give a seed its source. Of several in one table, the first in this list counts.
const SEED_SOURCES: [&str; 6] = ["caller", "literal", "files", "command", "tools", "tool"];

impl Checker<'_> {
    pub(super) fn top_level_regions(&mut self, blueprint: &Blueprint) {
        for (name, region) in &blueprint.context.regions {
            let key = ["context", "regions", name];
            self.region(&key, name, region);
            if let Some(seed) = &region.seed {
                self.seed(blueprint, &join(&key, &["seed"]), seed);
            }
        }
    }

    pub(super) fn stage_regions(&mut self, checked: &CheckedStage<'_>) {
        let context = &checked.stage.context;
        for (name, region) in context.regions.iter().flatten() {
            let key = checked.key(&["context", "regions", name]);
            self.region(&key, name, region);
            let repeats_top_level_seed = match checked.blueprint.context.regions.get(name) {
                Some(top) => top.seed == region.seed || (top.takes_task(name) && region.takes_task(name)),
                None => false,
            };
            if region.seed.is_some() && !repeats_top_level_seed {
                self.no_effect(&join(&key, &["seed"]), "only the regions in [context.regions] are seeded");
            }
        }

        for (list, names) in [("hide", &context.hide), ("reset", &context.reset)] {
            for name in names {
                self.expect_region(Severity::Error, &checked.key(&["context", list, name]), name);
            }
        }
        for name in context.hide.iter().filter(|name| is_implicit(name)) {
            self.no_effect(&checked.key(&["context", "hide", name]), "every stage sees that region");
        }
        if let Some(routing) = &checked.stage.tool_routing {
            self.routing(checked, routing);
        }
    }

    fn routing(&mut self, checked: &CheckedStage<'_>, routing: &ToolRouting) {
        let table = checked.key(&["tool_routing"]);
        if let Some(region) = &routing.default_region {
            self.route(checked, &join(&table, &["default_region"]), region);
        }
        for (tool, route) in &routing.overrides {
            if let Some(region) = route.region() {
                self.route(checked, &join(&table, &["overrides", tool]), region);
            }
        }
        if routing.keep_results == Some(false) && !checked.sees(SCRATCH) {
            self.no_effect_if_set(
                &table,
                &["keep_results", "persist"],
                "the stage has no region `scratch` to send results to",
            );
        }
    }

    /// Checks that the stage sees a region to which it sends tool results.
    fn route(&mut self, checked: &CheckedStage<'_>, key: &KeyPath<'_>, region: &str) {
        let exists = self.expect_region(Severity::Error, key, region);
        if exists && !checked.sees(region) {
            let message = format!("tool results go to `{region}`, which stage `{}` cannot see", checked.name);
            let fix = "show the region in the stage's `context`, or route the results elsewhere";
            self.report(key, Finding::error(Code::HiddenRegion, message).with_fix(fix));
        }
    }

    fn region(&mut self, key: &KeyPath<'_>, name: &str, region: &Region) {
        if region.kind == RegionKind::Custom {
            let message = format!("lev does not implement custom regions: `{name}` is kept like a pinned one");
            self.report(&join(key, &["kind"]), Finding::warning(Code::NotImplemented, message));
        }
        let mut kind = region.kind;
        if name == CONVERSATION && kind != RegionKind::SlidingWindow {
            self.no_effect_if_set(key, &["kind"], "the conversation is always a sliding window");
            kind = RegionKind::SlidingWindow;
        }

        // The keys that only one kind of region reads.
        let owners: [(RegionKind, &[&str]); 4] = [
            (RegionKind::SlidingWindow, &["max_items", "strategy", "overflow", "compact_count"]),
            (RegionKind::Compacting, &["compact_at", "threshold_tokens"]),
            (RegionKind::CompactHistory, &["source_region"]),
            (RegionKind::Hashmap, &["max_entries"]),
        ];
        for (owner, keys) in owners.into_iter().filter(|(owner, _)| *owner != kind) {
            self.no_effect_if_set(key, keys, &format!("only a `{}` region reads it", owner.as_str()));
        }
        if kind == RegionKind::SlidingWindow && region.strategy != Strategy::Bulk {
            self.no_effect_if_set(key, &["overflow"], "only `strategy = \"bulk\"` reads it");
        }
        if kind == RegionKind::SlidingWindow && region.strategy != Strategy::Compact {
            self.no_effect_if_set(key, &["compact_count"], "only `strategy = \"compact\"` reads it");
        }

        if kind == RegionKind::CompactHistory
            && let Some(source) = &region.source_region
        {
            self.expect_region(Severity::Warning, &join(key, &["source_region"]), source);
        }
        if !region.required {
            self.no_effect_if_set(key, &["required_message"], "the region is not `required`");
        }
    }

    fn seed(&mut self, blueprint: &Blueprint, key: &KeyPath<'_>, seed: &Seed) {
        let chosen = match seed {
            Seed::Caller(_) => return,
            Seed::Named { .. } => Some("caller"),
            Seed::Literal { .. } => Some("literal"),
            Seed::Files { .. } => Some("files"),
            Seed::Instructions { .. } => Some("instructions"),
            Seed::Command { .. } => Some("command"),
            Seed::Tools { .. } => Some("tools"),
            Seed::Tool { .. } => Some("tool"),
            Seed::Other(_) => None,
        };
        for written in self.document.keys(key) {
            if Some(written) != chosen {
                self.unread_seed_key(&join(key, &[written]), written, chosen);
            }
        }
        for call in seed.calls() {
            self.expect_tool(blueprint, key, call.name());
        }
    }

    /// Says why the key `written` in a seed's table was not read. `chosen` is the key that was, if any.
    fn unread_seed_key(&mut self, key: &KeyPath<'_>, written: &str, chosen: Option<&str>) {
        match (written, chosen) {
            ("glob" | "rhai", _) => self.not_implemented(key, "it adds nothing to the region"),
            ("refresh", _) => self.not_implemented(key, "a seed is read once, at spawn"),
            _ if !SEED_SOURCES.contains(&written) => self.unknown_key(key, SEED_SOURCES, Severity::Warning),
            (_, Some(chosen)) => self.no_effect(key, &format!("a seed has one source, and this one's is `{chosen}`")),
            ("files", None) => self.no_effect(key, "it must be a list of paths"),
            ("tools", None) => self.no_effect(key, "it must be a list of names, or of tables with `name` and `args`"),
            (_, None) => self.no_effect(key, "it must be a string"),
        }
    }

    /// Warns once, at the first place that asks for a summary that nothing can write.
    pub(super) fn summariser(&mut self, blueprint: &Blueprint) {
        if blueprint.compaction.is_some() {
            return;
        }
        if let Some(key) = &first_to_ask_for_summaries(blueprint) {
            let message = format!("`{}` asks for summaries, and without [compaction] none is made", key.join("."));
            let fix = "add a [compaction] table; an empty one summarises with the stage's own model";
            self.report(key, Finding::warning(Code::NoSummariser, message).with_fix(fix));
        }
    }
}

/// The key of the first region or edge that asks for summaries.
fn first_to_ask_for_summaries(blueprint: &Blueprint) -> Option<Vec<&str>> {
    for (name, region) in &blueprint.context.regions {
        if region_summarises(region) {
            return Some(vec!["context", "regions", name]);
        }
    }
    for (stage_name, stage) in &blueprint.stages {
        for (name, region) in stage.context.regions.iter().flatten() {
            if region_summarises(region) {
                return Some(vec!["stages", stage_name, "context", "regions", name]);
            }
        }
        for (target, edge) in stage.edges() {
            if edge_summarises(edge) {
                return Some(vec!["stages", stage_name, "transitions", target]);
            }
        }
    }
    None
}

fn region_summarises(region: &Region) -> bool {
    region.kind == RegionKind::Compacting || region.strategy == Strategy::Compact
}

fn edge_summarises(edge: &Edge) -> bool {
    match edge.transform {
        Transform::Compact => true,
        Transform::Custom => !edge.transform_config.compact.is_empty(),
        Transform::Direct | Transform::Clear => false,
    }
}
