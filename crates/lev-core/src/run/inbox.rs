//! Messages to a run: how they are taken, and how they wait until the model reads them.
//!
//! Invariant: a message that is sent again under the same key is queued only once.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use lev_protocol::{Error, ErrorCode, MessageId, Prompt};
use serde::{Deserialize, Serialize};

use crate::calls::client_tools;
use crate::{Event, Expansion, InlineCommand, Message, Run, TrustSubject, TurnSetup};

/// How many messages may wait for the next model call. More are refused.
const MAX_QUEUED_MESSAGES: usize = 1000;

/// The messages that the model has yet to read, and what is remembered of earlier ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Inbox {
    unread: VecDeque<Unread>,
    keys: BTreeMap<String, KeyedMessage>,
    /// The text of the first message.
    task: Option<Arc<str>>,
    /// That message was rejected, so the next one is the task for the model.
    is_task_rejected: bool,
    /// The highest id so far. Messages and replies share one series.
    last_id: u32,
}

/// A message that waits for the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unread {
    pub id: MessageId,
    /// What the user typed.
    pub prompt: Prompt,
    pub expansion: Option<Box<Expansion>>,
}

impl Unread {
    /// The text for the model.
    pub fn text(&self) -> String {
        self.expansion.as_ref().map_or_else(|| self.prompt.text.clone(), |expansion| expansion.text())
    }

    pub fn next_command(&self) -> Option<&InlineCommand> {
        self.expansion.as_ref()?.next_command()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct KeyedMessage {
    id: MessageId,
    prompt_hash: u64,
}

fn hash_of(prompt: &Prompt) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(prompt)
}

impl Inbox {
    pub fn is_empty(&self) -> bool {
        self.unread.is_empty()
    }

    pub fn task(&self) -> Option<&str> {
        self.task.as_deref()
    }

    /// The events that hand every unread message to the model.
    pub fn deliver_all(&self) -> Vec<Event> {
        self.unread.iter().map(|unread| Event::MessageDelivered { message: unread.id }).collect()
    }

    pub fn unread(&self) -> impl Iterator<Item = &Unread> {
        self.unread.iter()
    }

    /// Whether the next message is the task for the model.
    pub(super) fn awaits_task(&self) -> bool {
        self.task.is_none() || self.is_task_rejected
    }

    pub(super) fn len(&self) -> usize {
        self.unread.len()
    }

    pub(super) fn push(&mut self, key: Option<&String>, unread: Unread) {
        let Unread { id, prompt, .. } = &unread;
        self.use_id(*id);
        if self.awaits_task() {
            self.task = Some(prompt.text.as_str().into());
            self.is_task_rejected = false;
        }
        if let Some(key) = key {
            self.keys.insert(key.clone(), KeyedMessage { id: *id, prompt_hash: hash_of(prompt) });
        }
        self.unread.push_back(unread);
    }

    pub(super) fn pop(&mut self) -> Option<Unread> {
        self.unread.pop_front()
    }

    /// Takes a message out. `is_before_task` says that the model has read none so far.
    pub(super) fn reject(&mut self, message: MessageId, is_before_task: bool) {
        self.unread.retain(|unread| unread.id != message);
        self.is_task_rejected = is_before_task && self.unread.is_empty();
    }

    pub(super) fn take_trust(&mut self, trusted: &TrustSubject) {
        for expansion in self.unread.iter_mut().filter_map(|unread| unread.expansion.as_mut()) {
            expansion.take_trust(trusted);
        }
    }

    pub(super) fn insert_output(&mut self, message: MessageId, output: &str) {
        let unread = self.unread.iter_mut().find(|unread| unread.id == message);
        if let Some(expansion) = unread.and_then(|unread| unread.expansion.as_mut()) {
            expansion.insert_output(output);
        }
    }

    pub(super) fn use_id(&mut self, id: MessageId) {
        self.last_id = self.last_id.max(id.0);
    }
}

impl Run {
    /// The text of the first message, which is empty until there is one.
    pub fn task(&self) -> Arc<str> {
        self.inbox.task.clone().unwrap_or_default()
    }

    /// The id that the next message or reply gets.
    pub fn next_message(&self) -> MessageId {
        MessageId(self.inbox.last_id + 1)
    }

    /// The message that was queued under `key`. It is an error if that message said something else.
    pub fn queued_under(&self, key: Option<&str>, prompt: &Prompt) -> Result<Option<MessageId>, Error> {
        let Some(earlier) = key.and_then(|key| self.inbox.keys.get(key)) else { return Ok(None) };
        if earlier.prompt_hash != hash_of(prompt) {
            let error = Error::new(ErrorCode::KeyReused, "this key was already used for a different message");
            return Err(error.with_hint("give each message a key of its own"));
        }
        Ok(Some(earlier.id))
    }

    /// Queues a message, and starts a turn if none is under way.
    pub(super) fn take_message(&self, message: Message, setup: Option<TurnSetup>) -> Result<Vec<Event>, Error> {
        if self.queued_under(message.key.as_deref(), &message.prompt)?.is_some() {
            return Ok(Vec::new());
        }
        self.check_message(&message)?;

        let mut events = self.seed_from_inputs(&message.inputs)?;
        if let Some((region, text)) = message.deposit {
            self.check_deposit(&region, text.len()).map_err(|why| Error::new(ErrorCode::BadArgument, why))?;
            events.push(Event::RegionDeposited { region, text });
        }
        events.push(Event::MessageQueued {
            message: self.next_message(),
            key: message.key,
            prompt: message.prompt,
            expansion: message.expansion,
        });

        if self.is_between_turns() {
            let mut setup = setup.ok_or_else(|| self.wrong_state("start a turn of"))?;
            client_tools::check_names(&message.client_tools, &setup.mcp.tools)?;
            setup.settings.client_tools = message.client_tools;
            setup.settings.lease_ms = message.lease_ms;
            events.extend(self.start_turn(setup)?);
        }
        Ok(events)
    }

    fn check_message(&self, message: &Message) -> Result<(), Error> {
        let is_working = !self.is_between_turns();
        match message.if_working {
            Some(true) if !is_working => return Err(self.wrong_state("steer")),
            Some(false) if is_working => return Err(self.wrong_state("start a turn of")),
            Some(_) | None => {}
        }
        if message.prompt.is_blank() {
            return Err(Error::new(ErrorCode::BadArgument, "the message is empty").with_hint("say what to do"));
        }
        if is_working && self.inbox.len() >= MAX_QUEUED_MESSAGES {
            let why = format!("run {} has {MAX_QUEUED_MESSAGES} unread messages, which is the limit", self.id);
            return Err(Error::new(ErrorCode::TooLarge, why).with_hint("answer or resume the run first"));
        }
        Ok(())
    }
}
