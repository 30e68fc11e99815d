//! Regions, their seeds, and the keys of a stage that name them.

use super::{CheckedStage, Checker, KeyPath, join};
use crate::normalise::SCRATCH;
use crate::*;

/// In the order in which they are tried: of several in one table, the first is the seed.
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
            let top_level = checked.blueprint.context.regions.get(name);
            let is_same =
                top_level.is_some_and(|it| it.seed == region.seed || it.takes_task(name) && region.takes_task(name));
            if region.seed.is_some() && !is_same {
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
        let overrides = routing.overrides.iter().filter_map(|(tool, route)| match route {
            Route::Region(region) | Route::Sized { region: Some(region), .. } => {
                Some((vec!["overrides", tool], region))
            }
            Route::Sized { region: None, .. } => None,
        });
        for (key, region) in routing.default_region.iter().map(|it| (vec!["default_region"], it)).chain(overrides) {
            let key = join(&table, &key);
            if self.expect_region(Severity::Error, &key, region) && !checked.sees(region) {
                let message = format!("tool results go to `{region}`, which stage `{}` cannot see", checked.name);
                let fix = "show the region in the stage's `context`, or route the results elsewhere";
                self.report(&key, Finding::error(Code::HiddenRegion, message).with_fix(fix));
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
        let owners: [(RegionKind, &[&str]); 4] = [
            (RegionKind::SlidingWindow, &["max_items", "strategy", "overflow", "compact_count"]),
            (RegionKind::Compacting, &["compact_at", "threshold_tokens"]),
            (RegionKind::CompactHistory, &["source_region"]),
            (RegionKind::Hashmap, &["max_entries"]),
        ];
        for (owner, keys) in owners.into_iter().filter(|(owner, _)| *owner != kind) {
            self.no_effect_if_set(key, keys, &format!("only a `{}` region reads it", owner.as_str()));
        }
        for (strategy, word, own) in
            [(Strategy::Bulk, "bulk", "overflow"), (Strategy::Compact, "compact", "compact_count")]
        {
            if kind == RegionKind::SlidingWindow && region.strategy != strategy {
                self.no_effect_if_set(key, &[own], &format!("only `strategy = \"{word}\"` reads it"));
            }
        }
        if let Some(source) = region.source_region.as_ref().filter(|_| kind == RegionKind::CompactHistory) {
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
            Seed::Command { .. } => Some("command"),
            Seed::Tools { .. } => Some("tools"),
            Seed::Tool { .. } => Some("tool"),
            Seed::Other(_) => None,
        };
        let document = self.document;
        for written in document.keys(key).into_iter().filter(|written| Some(*written) != chosen) {
            let key = join(key, &[written]);
            match (written, chosen) {
                ("glob" | "rhai", _) => self.not_implemented(&key, "it adds nothing to the region"),
                ("refresh", _) => self.not_implemented(&key, "a seed is read once, at spawn"),
                _ if !SEED_SOURCES.contains(&written) => self.unknown_key(&key, SEED_SOURCES, false),
                (_, Some(chosen)) => {
                    self.no_effect(&key, &format!("a seed has one source, and this one's is `{chosen}`"))
                }
                ("files", None) => self.no_effect(&key, "it must be a list of paths"),
                ("tools", None) => {
                    self.no_effect(&key, "it must be a list of names, or of tables with `name` and `args`")
                }
                (_, None) => self.no_effect(&key, "it must be a string"),
            }
        }
        for call in seed.calls() {
            self.expect_tool(blueprint, key, call.name());
        }
    }

    /// Warns once, at the first place that asks for a summary that nothing can write.
    pub(super) fn summariser(&mut self, blueprint: &Blueprint) {
        if blueprint.compaction.is_some() {
            return;
        }
        let summarises =
            |region: &Region| region.kind == RegionKind::Compacting || region.strategy == Strategy::Compact;
        let regions = blueprint.context.regions.iter().filter(|(_, region)| summarises(region));
        let mut places: Vec<Vec<&str>> = regions.map(|(name, _)| vec!["context", "regions", name]).collect();
        for (name, stage) in &blueprint.stages {
            let regions = stage.context.regions.iter().flatten().filter(|(_, region)| summarises(region));
            places.extend(regions.map(|(region, _)| vec!["stages", name, "context", "regions", region]));
            let edges = stage.edges().filter(|(_, edge)| match edge.transform {
                Transform::Compact => true,
                Transform::Custom => !edge.transform_config.compact.is_empty(),
                Transform::Direct | Transform::Clear => false,
            });
            places.extend(edges.map(|(target, _)| vec!["stages", name, "transitions", target]));
        }
        if let Some(key) = places.first() {
            let message = format!("`{}` asks for summaries, and without [compaction] none is made", key.join("."));
            let fix = "add a [compaction] table; an empty one summarises with the stage's own model";
            self.report(key, Finding::warning(Code::NoSummariser, message).with_fix(fix));
        }
    }
}
