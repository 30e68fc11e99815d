//! A stage's mode and the keys that go with it, its models and its output.

use lev_protocol::OutputSpec;

use super::{CheckedStage, Checker, KeyPath, join};
use crate::finding::choose_from;
use crate::{Code, Finding, InteractionPoint, Mode, Severity, Style};

/// The window, and the budget of each region, with which a share of either is tried out.
const SAMPLE_TOKENS: u64 = 1 << 20;
/// The keys of a stage that only `mode = "fan_out"` reads.
const FAN_OUT_KEYS: [&str; 10] = [
    "worker_stage",
    "worker_agent",
    "worker_query",
    "split_prompt",
    "merge_stage",
    "results_region",
    "max_workers",
    "max_items",
    "max_attempts",
    "on_worker_failure",
];

impl Checker<'_> {
    pub(super) fn stage(&mut self, checked: &CheckedStage<'_>) {
        let stage = checked.stage;
        let key = checked.key(&[]);
        self.models(checked);
        self.output(&checked.key(&["output"]), &stage.output);
        if stage.mode == Mode::FanOut {
            self.fan_out(checked);
        } else {
            self.no_effect_if_set(&key, &FAN_OUT_KEYS, "only `mode = \"fan_out\"` reads it");
        }
        if stage.mode == Mode::InteractivePoints {
            for (index, point) in stage.interaction_points.iter().enumerate() {
                self.interaction_point(&checked.key(&["interaction_points", &index.to_string()]), point);
            }
        } else {
            self.no_effect_if_set(&key, &["interaction_points"], "only `mode = \"interactive_points\"` reads it");
        }
    }

    fn fan_out(&mut self, checked: &CheckedStage<'_>) {
        let stage = checked.stage;
        let sources = [&stage.worker_stage, &stage.worker_agent, &stage.worker_query].into_iter().flatten().count();
        if sources != 1 {
            let message = format!("fan-out stage `{}` has {sources} sources of workers", checked.name);
            let fix = "set exactly one of `worker_stage`, `worker_agent` and `worker_query`";
            self.report(&checked.key(&["mode"]), Finding::error(Code::WorkerSource, message).with_fix(fix));
        }
        if let Some(name) = &stage.worker_stage {
            let key = checked.key(&["worker_stage"]);
            if let Some(worker) = self.expect_stage(checked.blueprint, &key, name)
                && !worker.allow_as_worker
            {
                let finding = Finding::error(Code::WorkerSource, format!("stage `{name}` may not run as a worker"));
                self.report(&key, finding.with_fix("give that stage `allow_as_worker = true`"));
            }
        }
        if let Some(name) = &stage.merge_stage {
            self.expect_stage(checked.blueprint, &checked.key(&["merge_stage"]), name);
        }
        if let Some(region) = &stage.results_region {
            self.expect_region(Severity::Error, &checked.key(&["results_region"]), region);
        }
    }

    fn interaction_point(&mut self, key: &KeyPath<'_>, point: &InteractionPoint) {
        if let Some(region) = &point.document_region {
            self.expect_region(Severity::Error, &join(key, &["document_region"]), region);
        }
        match point.style {
            Style::FreeText | Style::Confirm => {}
            Style::MultipleChoice if point.options.is_empty() => {
                let finding =
                    Finding::warning(Code::NoOptions, "the point has nothing to choose from, so it takes free text");
                self.report(&join(key, &["style"]), finding.with_fix("list the answers in `options`"));
            }
            Style::MultipleChoice => {
                for answer in &point.abort_options {
                    self.expect_option(key, point, "abort_options", answer);
                }
                for answer in &point.edit_options {
                    self.expect_option(key, point, "edit_options", answer);
                }
                for answer in point.directives.keys() {
                    self.expect_option(key, point, "directives", answer);
                }
            }
        }
    }

    /// Warns if `answer`, which stands in the point's `list`, is not one of its options.
    fn expect_option(&mut self, key: &KeyPath<'_>, point: &InteractionPoint, list: &str, answer: &String) {
        if point.options.contains(answer) {
            return;
        }
        let message = format!("`{answer}` in `{list}` has no effect: it is not one of the options");
        let fix = choose_from(answer, point.options.iter().map(String::as_str));
        self.report(&join(key, &[list, answer]), Finding::warning(Code::NoEffect, message).with_fix(fix));
    }

    fn model_entry(&mut self, key: &KeyPath<'_>) {
        let known = ["provider", "model"];
        for written in self.document.keys(key) {
            if !known.contains(&written) {
                self.unknown_key(&join(key, &[written]), known, Severity::Warning);
            }
        }
    }

    fn models(&mut self, checked: &CheckedStage<'_>) {
        let table = &checked.stage.model;
        let key = checked.key(&["model"]);
        if table.model.is_none() {
            self.no_effect_if_set(&key, &["provider"], "it needs a `model` beside it");
        }
        for (list, entries) in [("models", &table.models), ("fallbacks", &table.fallbacks)] {
            for index in 0..entries.len() {
                self.model_entry(&join(&key, &[list, &index.to_string()]));
            }
        }

        let budget_of = |region: &str| if checked.sees(region) { Some(SAMPLE_TOKENS) } else { None };
        if table.max_output_tokens(SAMPLE_TOKENS, budget_of).is_none() {
            let why = "write a count above 0, \"40%\", or \"40% of <a region that the stage sees>\"";
            self.no_effect_if_set(&join(&key, &["parameters"]), &["max_output_tokens"], why);
        }
    }

    pub(super) fn output(&mut self, key: &KeyPath<'_>, output: &OutputSpec) {
        let Some(serde_json::Value::String(text)) = &output.schema else { return };
        if let Err(error) = serde_json::from_str::<serde_json::Value>(text) {
            let finding = Finding::error(Code::BadSchema, format!("the output's `schema` is not JSON: {error}"));
            self.report(&join(key, &["schema"]), finding.with_fix("write a JSON Schema, as a table or as JSON text"));
        }
    }
}
