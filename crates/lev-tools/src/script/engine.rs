//! The Rhai engine and its limits.
//!
//! Invariant: a script's values are made, shown and dropped on its own thread. Rhai recurses over them, and only that
//! thread's stack has room for the deepest that the limits allow.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use lev_blueprint::Script;
use lev_protocol::CallStatus;
use rhai::module_resolvers::DummyModuleResolver;
use rhai::{AST, Dynamic, Engine, EvalAltResult, OptimizationLevel, Position, Scope};
use serde_json::Value;

use super::host::{self, DENIED, ScriptBridge};
use super::pure;
use crate::memory::MemoryLimit;

/// The size of a script's stack. It is address space only: a page costs memory once it is used.
pub(super) const STACK_BYTES: usize = 1 << 30;
/// How much of that a running script may use. The rest is for dropping values, which nothing can interrupt.
const MAX_USED_STACK_BYTES: usize = 64 << 20;
pub(super) const MAX_STRING_BYTES: usize = 16 << 20;
/// The most items of an array or a map. Nested ones count toward the value that holds them.
pub(super) const MAX_ITEMS: usize = 100_000;
const MAX_OPERATIONS: u64 = 5_000_000;
const MAX_CALL_LEVELS: usize = 64;
const MAX_EXPRESSION_DEPTH: usize = 128;
const MAX_VARIABLES: usize = 1000;

/// An error as a script throws or catches it.
pub(super) type ScriptError = Box<EvalAltResult>;

/// An engine that can reach nothing outside itself.
pub(super) fn confined() -> Engine {
    let mut engine = Engine::new();
    engine
        .set_module_resolver(DummyModuleResolver::new())
        // The optimiser would compute at compile time, where no limit applies.
        .set_optimization_level(OptimizationLevel::None)
        .set_max_call_levels(MAX_CALL_LEVELS)
        .set_max_expr_depths(MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_DEPTH)
        .set_max_variables(MAX_VARIABLES)
        .set_max_string_size(MAX_STRING_BYTES)
        .set_max_array_size(MAX_ITEMS)
        .set_max_map_size(MAX_ITEMS)
        .on_print(|_| {})
        .on_debug(|_, _, _| {})
        .disable_symbol("eval")
        .disable_symbol("import")
        // What is curried into a function escapes the limits on size.
        .disable_symbol("curry");
    engine
}

pub(super) fn compile(engine: &Engine, script: &Script) -> Result<AST, String> {
    let source = script.source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    engine.compile(source).map_err(|error| located(script, error.position(), error.err_type()))
}

fn located(script: &Script, position: Position, what: impl std::fmt::Display) -> String {
    match position.line() {
        Some(line) => format!("{}:{line}: {what}", script.origin),
        None => format!("{}: {what}", script.origin),
    }
}

pub(super) enum ScriptEnding {
    /// It returned or failed, with this text as its result.
    Finished(CallStatus, String),
    Halted,
}

/// Runs the script on this thread.
pub(super) fn evaluate(script: &Script, arguments: Value, bridge: ScriptBridge) -> ScriptEnding {
    let bridge = Arc::new(bridge);
    let mut engine = confined();
    pure::register(&mut engine);
    host::register(&mut engine, &bridge);
    watch(&mut engine, Arc::clone(&bridge));

    let ast = match compile(&engine, script) {
        Ok(ast) => ast,
        Err(why) => return ScriptEnding::Finished(CallStatus::Failed, why),
    };
    match result_text(&engine, &ast, arguments) {
        Ok(text) => ScriptEnding::Finished(CallStatus::Completed, text),
        Err(_) if bridge.is_halted() => ScriptEnding::Halted,
        Err(error) => describe_error(script, *error),
    }
}

/// Evaluates the script. A string is its result as it is, and any other value is written as JSON.
fn result_text(engine: &Engine, ast: &AST, arguments: Value) -> Result<String, ScriptError> {
    let params = rhai::serde::to_dynamic(arguments)?;
    let value = engine.eval_ast_with_scope::<Dynamic>(Scope::new().push_dynamic("params", params), ast)?.flatten();
    if value.is_unit() { Ok(String::new()) } else { pure::to_text(&value) }
}

fn describe_error(script: &Script, mut error: EvalAltResult) -> ScriptEnding {
    while let EvalAltResult::ErrorInFunctionCall(.., inner, _) = error {
        error = *inner;
    }
    let position = error.take_position();
    let what = match error {
        EvalAltResult::ErrorRuntime(thrown, _) | EvalAltResult::ErrorTerminated(thrown, _) => {
            pure::to_text(&thrown).unwrap_or_else(|_| format!("a {} was thrown", thrown.type_name()))
        }
        EvalAltResult::ErrorStackOverflow(_) => format!("it went over the limit of {MAX_CALL_LEVELS} nested calls"),
        other => other.to_string(),
    };
    match what.strip_prefix(DENIED) {
        Some(why) => ScriptEnding::Finished(CallStatus::Denied, why.into()),
        None => ScriptEnding::Finished(CallStatus::Failed, located(script, position, what)),
    }
}

/// Ends the script once it is halted, or takes too many operations or too much stack or memory. Rhai limits each value
/// but not their sum.
fn watch(engine: &mut Engine, bridge: Arc<ScriptBridge>) {
    let base = stack_position();
    let memory = MemoryLimit::from_now();
    // Rhai's own count forgets what a callback of `map` or `sort` did.
    let operations = AtomicU64::new(0);
    engine.on_progress(move |_| {
        if bridge.is_halted() {
            return Some("it was halted".into());
        }
        if operations.fetch_add(1, Ordering::Relaxed) >= MAX_OPERATIONS {
            return Some(format!("it went over the limit of {MAX_OPERATIONS} operations").into());
        }
        if base.abs_diff(stack_position()) > MAX_USED_STACK_BYTES {
            return Some("a value is nested too deeply".into());
        }
        memory.check().err().map(Into::into)
    });
}

fn stack_position() -> usize {
    let marker = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}
