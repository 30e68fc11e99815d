//! What a run counts as spent, and what it does at a limit.

use lev_protocol::Limit;

use crate::harness::*;

/// Its model costs a dollar for 1,000 tokens in, and two for 1,000 out.
fn priced() -> Setup {
    agent().model(json!({"price": {"input": 1000.0, "output": 2000.0, "cache_read": 0.0, "cache_write": 0.0}}))
}

#[test]
fn each_call_adds_its_tokens_and_its_price() {
    let run = priced().then(calls([read("a")]).using(1000, 250)).then(returns(1, "ok")).then(done().using(2000, 0));
    let summary = run.start().summary();
    assert_eq!((summary.usage.prompt_tokens, summary.usage.completion_tokens), (3000, 250));
    assert_eq!(summary.cost_usd, Some(3.5));
}

#[test]
fn the_cost_is_unknown_once_any_call_had_no_price() {
    let mut run = agent().then(done().using(1000, 0)).start();
    let price = json!({"input": 1.0, "output": 1.0, "cache_read": 0.0, "cache_write": 0.0});
    run.feed(set_model(with(model("priced"), json!({"price": price}))));
    assert_eq!(run.summary().cost_usd, None);
}

#[test]
fn a_reply_that_breaks_off_is_paid_for() {
    priced().start().check_in_full(
        broken_off(500),
        &[
            "reply_abandoned message=2 attempt=1 reason='broken off' retry_at_ms=500 counted",
            "tokens_used call={prompt_tokens=500 completion_tokens=0 cached_tokens=0 cache_write_tokens=0} \
             total={prompt_tokens=500 completion_tokens=0 cached_tokens=0 cache_write_tokens=0} model=acme/main \
             cost_usd=0.5",
            "needs to wait 500 ms",
        ],
    );
}

#[test]
fn a_change_of_model_during_a_reply_costs_neither_room_nor_the_right_price() {
    let mut run = priced().window(4000).start();
    let room = run.max_result_bytes("read_file");
    run.feed(set_model(with(model("other"), json!({"window_tokens": 4000}))));
    run.feed(calls([read("a")]).using(500, 0));
    assert_eq!(run.max_result_bytes("read_file"), room);

    let used = run.events().find_map(|event| event.get("tokens_used")).unwrap();
    assert_eq!(json!([used["model"], used["cost_usd"]]), json!(["acme/main", 0.5]));
}

#[test]
fn only_time_that_has_passed_is_recorded() {
    agent().start().check(worked(1500), &["time_used ms=1500"]).check(worked(0), &[]);
}

#[test]
fn a_limit_pauses_a_run_that_would_go_on_and_no_other() {
    let mut run = agent().start();
    run.check_in_full(
        over_budget(Limit::Tokens),
        &[
            "paused limit=tokens: it is at its limit",
            "status_changed status=paused waiting_on={reason=budget detail='it is at its limit' limit=tokens}",
        ],
    );
    run.check(read("a"), &[]);
    run.check(resume(), &["resumed", "call_started call=1 tool=read_file"]);

    for setup in [agent().then(done()), agent().then(pause()), agent().then(read("a")).then(cancel())] {
        setup.start().check(over_budget(Limit::Time), &[]);
    }
}

#[test]
fn a_new_budget_keeps_the_limits_that_it_does_not_name() {
    let mut run = agent().launch(json!({"budget": {"max_tokens": 10, "max_time_ms": 20}})).start();
    run.check(set_budget(json!({"max_tokens": 10})), &[]);
    run.check(set_budget(json!({"max_tokens": 99})), &["budget_set max_tokens=99 max_time_ms=20"]);
    assert_eq!(json!(run.summary().budget), json!({"max_tokens": 99, "max_time_ms": 20}));
    assert_eq!(json!(run.child(agent()).start().summary().budget), json!({}));
}

#[test]
fn a_limit_on_cost_needs_the_price_of_every_model() {
    let limit = || json!({"max_cost_usd": 1.0});
    let limited = |setup: Setup| setup.launch(json!({"budget": limit()}));
    let no_price = |name: &str| {
        format!(
            "refused code=bad_argument: the price of acme/{name} is not known, so a limit on cost cannot be kept; set \
             input_price and output_price under [model_capabilities.\"acme/{name}\"] for new runs, or use --max-tokens"
        )
    };
    priced().start().check(set_budget(limit()), &["budget_set max_cost_usd=1.0"]);
    agent().start().check(set_budget(limit()), &[&no_price("main")]);
    limited(agent()).spawn().check(message(TASK), &[&no_price("main")]);
    limited(priced().summariser("small")).spawn().check(message(TASK), &[&no_price("small")]);
    limited(priced()).start().check(set_model(model("other")), &[&no_price("other")]);
    external_agent().start().check(
        set_budget(limit()),
        &["refused code=bad_argument: the price of acme/main is not known, so a limit on cost cannot be kept; \
             that agent reports no cost; use --max-tokens"],
    );
}
