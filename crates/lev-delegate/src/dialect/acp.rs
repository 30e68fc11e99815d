//! lev as the client of an Agent Client Protocol agent, for one turn.
//!
//! Invariant: the prompt is sent only once the agent has accepted its permission mode, and an approval holds for one
//! call alone.

use std::collections::{BTreeSet, HashMap};

use lev_core::{GuestCall, Heard};
use lev_protocol::text::excerpt;
use lev_protocol::{CallKind, CallPreview, FileChange, Usage};
use serde_json::{Value, json};

use super::{Dialect, Out, call_id, counts, items, status, text, with_cache};
use crate::{Adapter, TurnOptions};

const METHOD_NOT_FOUND: i64 = -32601;
const PROMPT: &str = "session/prompt";

pub(super) struct Acp {
    options: TurnOptions,
    /// The model and the effort, unless flags have set them.
    settings: [Option<String>; 2],
    /// The request that awaits its response.
    sent: (u64, &'static str),
    queued: Option<(&'static str, Value)>,
    /// The agent's `configOptions`, as it last gave them.
    offered: Value,
    /// All that has been said of each open call.
    calls: HashMap<String, Value>,
    /// For each question, the options that allow and that reject.
    asked: HashMap<String, [Option<Value>; 2]>,
    message: Value,
    cost_total: Option<f64>,
}

impl Acp {
    pub fn open(adapter: &Adapter, options: &TurnOptions, out: &mut Out) -> Self {
        let mut acp = Self {
            options: options.clone(),
            settings: adapter.session_settings(options),
            sent: (0, ""),
            queued: None,
            offered: Value::Null,
            calls: HashMap::new(),
            asked: HashMap::new(),
            message: Value::Null,
            cost_total: None,
        };
        let client = json!({ "name": "lev", "version": lev_protocol::RELEASE });
        acp.request("initialize", json!({ "protocolVersion": 1, "clientCapabilities": {}, "clientInfo": client }), out);
        acp
    }

    fn request(&mut self, method: &'static str, params: Value, out: &mut Out) {
        self.sent = (self.sent.0 + 1, method);
        out.send(&json!({ "jsonrpc": "2.0", "id": self.sent.0, "method": method, "params": params }));
    }

    fn take_result(&mut self, result: &Value, out: &mut Out) -> Result<(), String> {
        match self.sent.1 {
            "initialize" => self.open_session(result, out)?,
            "session/new" | "session/load" | "session/resume" => self.set_up(result, out)?,
            PROMPT => {
                self.finish(result, out);
                return Ok(());
            }
            _ => {}
        }
        if result["configOptions"].is_array() {
            self.offered = result["configOptions"].clone();
        }
        let (method, params) = self.queued.take().map_or_else(|| self.next_step(out), Ok)?;
        self.request(method, params, out);
        Ok(())
    }

    fn open_session(&mut self, result: &Value, out: &mut Out) -> Result<(), String> {
        if result["protocolVersion"] != 1 {
            return Err(format!("it speaks version {} of ACP, and lev speaks 1", result["protocolVersion"]));
        }
        let (can, mut params) =
            (&result["agentCapabilities"], json!({ "cwd": self.options.workdir, "mcpServers": [] }));
        let method = match &self.options.session {
            None => "session/new",
            Some(_) if can["sessionCapabilities"]["resume"].is_object() => "session/resume",
            Some(_) if can["loadSession"] == true => "session/load",
            Some(_) if self.options.is_continuing => {
                return Err("it cannot resume the turn that was interrupted; check what it has done".into());
            }
            Some(_) => {
                out.notice("this agent cannot resume a conversation, so it starts a new one");
                self.options.session = None;
                "session/new"
            }
        };
        self.options.session.iter().for_each(|session| params["sessionId"] = session.as_str().into());
        self.queued = Some((method, params));
        Ok(())
    }

    fn set_up(&mut self, result: &Value, out: &mut Out) -> Result<(), String> {
        out.session(&self.options.session.as_deref().map_or_else(|| result["sessionId"].clone(), Value::from));
        let session = out.session.clone().ok_or("it gave the conversation no usable id")?;
        if let Some(mode) = out.mode.as_ref().filter(|mode| result["modes"]["currentModeId"] != **mode) {
            let offered: Vec<_> = items(&result["modes"]["availableModes"]).iter().map(|it| text(&it["id"])).collect();
            if !offered.contains(&mode.as_str()) {
                return Err(format!(
                    "it offers no permission mode `{mode}` to this user, only [{}]; run it in another mode, or correct \
                     its modes under [other_agents]",
                    offered.join(", ")
                ));
            }
            self.queued = Some(("session/set_mode", json!({ "sessionId": session, "modeId": mode })));
        }
        Ok(())
    }

    /// The next option to set, or else the prompt. The choice of effort depends on the model, so they go in turn.
    fn next_step(&mut self, out: &mut Out) -> Result<(&'static str, Value), String> {
        for (value, (category, what)) in self.settings.iter_mut().zip([("model", "model"), ("thought_level", "effort")])
        {
            let Some(value) = value.take() else { continue };
            match items(&self.offered).iter().find(|option| option["category"] == category) {
                Some(option) => {
                    let params = json!({ "sessionId": out.session, "configId": option["id"], "value": value });
                    return Ok(("session/set_config_option", params));
                }
                None if self.options.session.is_some() => {
                    out.notice(&format!("the agent offers no choice of {what} in this turn, and uses its own"))
                }
                None => return Err(format!("it offers no choice of {what}; start a run without one")),
            }
        }
        let prompt = json!([{ "type": "text", "text": std::mem::take(&mut self.options.prompt) }]);
        Ok((PROMPT, json!({ "sessionId": out.session, "prompt": prompt })))
    }

    fn finish(&mut self, result: &Value, out: &mut Out) {
        out.flush();
        let own = counts(&result["usage"], ["inputTokens", "outputTokens", "cachedReadTokens", "cachedWriteTokens"]);
        // Agents differ in whether the input count holds the cache. The total tells.
        let holds_cache = result["usage"]["totalTokens"] == own.prompt_tokens + own.completion_tokens;
        let cost = self.cost_total.map(|total| out.cost_since(total));
        if own != Usage::default() || cost.is_some() {
            out.used(if holds_cache { own } else { with_cache(own) }, cost);
        }
        match text(&result["stopReason"]) {
            "end_turn" => {}
            // Codex does this when a call is rejected.
            "cancelled" => out.notice("the agent ended its turn early"),
            reason => out.finish(Err(format!("it stopped for the reason `{reason}`"))),
        }
        out.finish(Ok(()));
    }

    fn update(&mut self, update: &Value, out: &mut Out) {
        match text(&update["sessionUpdate"]) {
            "agent_message_chunk" => {
                if std::mem::replace(&mut self.message, update["messageId"].clone()) != self.message && out.has_text() {
                    out.flush();
                }
                out.text(text(&update["content"]["text"]));
            }
            "agent_thought_chunk" => out.thinking(text(&update["content"]["text"])),
            "tool_call" => self.update_call(update, out),
            "tool_call_update" if self.calls.contains_key(&call_id(&update["toolCallId"])) => {
                self.update_call(update, out)
            }
            "plan" => {
                let steps = items(&update["entries"]).iter().take(100);
                out.heard.push(Heard::Plan(steps.filter_map(|it| serde_json::from_value(it.clone()).ok()).collect()));
            }
            "usage_update" if update["cost"]["currency"] == "USD" => {
                self.cost_total = update["cost"]["amount"].as_f64()
            }
            "current_mode_update" => out.mode_changed(text(&update["currentModeId"])),
            "config_option_update" => {
                let modes = items(&update["configOptions"]).iter().filter(|option| option["category"] == "mode");
                modes.filter_map(|option| option["currentValue"].as_str()).for_each(|mode| out.mode_changed(mode));
            }
            _ => {}
        }
    }

    fn merge(&mut self, update: &Value, out: &mut Out) -> Value {
        const FIELDS: &str = "toolCallId name title kind status content locations rawInput rawOutput";
        out.check_open(self.calls.len() + 1);
        let call = self.calls.entry(call_id(&update["toolCallId"])).or_default();
        FIELDS.split(' ').filter(|it| !update[it].is_null()).for_each(|field| call[field] = update[field].clone());
        call.clone()
    }

    fn update_call(&mut self, update: &Value, out: &mut Out) {
        let call = self.merge(update, out);
        let state = call["status"].as_str().unwrap_or("pending");
        // Until its input has been written, a call has only a stand-in for a title.
        if state != "pending" || call["rawInput"].as_object().is_some_and(|input| !input.is_empty()) {
            out.call(describe(&call));
        }
        if matches!(state, "completed" | "failed") {
            let blocks = items(&call["content"]).iter().filter_map(|block| block["content"]["text"].as_str());
            let output =
                call["rawOutput"].as_str().map_or_else(|| blocks.collect::<Vec<_>>().join("\n"), str::to_owned);
            out.result(&call["toolCallId"], status(state == "failed"), &output, &Value::Null);
            self.calls.remove(&call_id(&call["toolCallId"]));
        }
    }

    fn ask(&mut self, id: &Value, params: &Value, out: &mut Out) {
        let option = |kind: &str| items(&params["options"]).iter().find(|it| it["kind"] == kind);
        let options = ["allow_once", "reject_once"].map(|kind| option(kind).map(|it| it["optionId"].clone()));
        self.asked.insert(id.to_string(), options);
        let call = self.merge(&params["toolCall"], out);
        out.ask(id, describe(&call));
    }
}

fn describe(call: &Value) -> GuestCall {
    let kind = match text(&call["kind"]) {
        "execute" => CallKind::Execute,
        "edit" | "delete" | "move" => CallKind::Edit,
        "read" => CallKind::Read,
        "search" => CallKind::Search,
        _ => CallKind::Other,
    };
    let command = call["rawInput"]["command"].as_str().filter(|_| kind == CallKind::Execute);
    let change = items(&call["content"]).iter().find(|block| block["type"] == "diff").map(|diff| FileChange {
        path: text(&diff["path"]).into(),
        old_text: diff["oldText"].as_str().map(str::to_owned),
        new_text: text(&diff["newText"]).to_owned(),
        first_line: 1,
    });
    let places = items(&call["locations"]).iter().chain(items(&call["content"]));
    let paths: BTreeSet<_> = places.filter_map(|place| place["path"].as_str()).collect();
    let paths = paths.into_iter().map(Into::into).collect();
    GuestCall {
        id: call_id(&call["toolCallId"]),
        tool: excerpt(call["name"].as_str().or(call["kind"].as_str()).unwrap_or("tool"), 80),
        arguments: Some(call["rawInput"].clone()).filter(Value::is_object).unwrap_or_else(|| json!({})),
        preview: CallPreview { kind, title: command.unwrap_or(text(&call["title"])).to_owned(), paths, change },
        ..GuestCall::default()
    }
}

impl Dialect for Acp {
    fn read(&mut self, message: &Value, out: &mut Out) {
        let (id, params, error) = (&message["id"], &message["params"], &message["error"]);
        match message["method"].as_str() {
            // What comes before the prompt is the replay of earlier turns.
            Some("session/update") if self.sent.1 == PROMPT => self.update(&params["update"], out),
            Some(_) if id.is_null() => {}
            Some("session/request_permission") => self.ask(id, params, out),
            Some(_) => {
                let error = json!({ "code": METHOD_NOT_FOUND, "message": "lev does not offer this method" });
                out.send(&json!({ "jsonrpc": "2.0", "id": id, "error": error }));
            }
            None if *id != self.sent.0 => {}
            None if error.is_object() => {
                let data = Some(&error["data"]).filter(|data| !data.is_null()).map(|data| format!(" {data}"));
                out.finish(Err(format!("{}: {}{}", self.sent.1, text(&error["message"]), data.unwrap_or_default())));
            }
            None => self.take_result(&message["result"], out).unwrap_or_else(|why| out.halt(why)),
        }
    }

    fn answer(&mut self, ask: &str, refusal: Option<&str>, out: &mut Out) {
        let (Some([allow, reject]), Ok(id)) = (self.asked.remove(ask), serde_json::from_str::<Value>(ask)) else {
            return;
        };
        if refusal.is_none() && allow.is_none() {
            out.notice("the agent offers no way to allow this call alone, so it was not allowed");
        }
        let outcome = match if refusal.is_some() { reject } else { allow } {
            Some(option) => json!({ "outcome": "selected", "optionId": option }),
            None => json!({ "outcome": "cancelled" }),
        };
        out.send(&json!({ "jsonrpc": "2.0", "id": id, "result": { "outcome": outcome } }));
    }
}
