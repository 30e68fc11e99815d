//! Tells the user's command and webhook when a run waits for a person or ends, or a schedule cannot start one.
//!
//! The store puts each notification in its outbox, in the commit of the event. This empties the outbox.
//!
//! Invariant: a notification is delivered at least once, always with the same id, and never holds up a run. Text from a
//! run travels only as JSON, on standard input or in the body.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use hmac::{KeyInit, Mac};
use lev_config::{LiveConfig, Webhook};
use lev_models::cause;
use lev_process::{JobSpec, Owner, ProcessEnding, Program, Supervisors};
use lev_protocol::text::excerpt;
use lev_protocol::{Env, Error, Home, pages};
use lev_store::{Append, OutboxEntry, Store};
use lev_tools::secrets::Secrets;
use lev_tools::{CommandEnding, last_words};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;

use super::clock::now_ms;

const COMMAND: &str = "command";
const WEBHOOK: &str = "webhook";
pub(crate) const CHANNELS: [&str; 2] = [COMMAND, WEBHOOK];

const TIMEOUT: Duration = Duration::from_secs(30);
/// How much of the output of a command that has failed goes into the log.
const LOGGED_BYTES: usize = 300;
const FIRST_RETRY_MS: i64 = 1000;
const MAX_RETRY_MS: i64 = 3_600_000;
/// With the waits between them, these take about three days.
const MAX_ATTEMPTS: u32 = 84;

/// The fields of a notification that also travel outside its body.
#[derive(Deserialize)]
struct Envelope {
    delivery_id: String,
    event: String,
    /// It is empty for a run that could not start.
    #[serde(default)]
    run_id: String,
}

/// Adds `url` to a notification: the console's page for its request, or else for its run or its schedule.
fn with_url(body: &str, console_url: &str) -> String {
    let Ok(Value::Object(mut fields)) = serde_json::from_str(body) else { return body.to_owned() };
    let request = fields.get("request").and_then(|request| request["id"].as_str());
    let run = fields.get("run_id").and_then(Value::as_str);
    let path = match (request, run) {
        (Some(request), _) => pages::request(request),
        (None, Some(run)) => pages::run(run),
        (None, None) => pages::SCHEDULES.to_owned(),
    };
    fields.insert("url".into(), format!("{console_url}{path}").into());
    Value::Object(fields).to_string()
}

/// Delivers the notifications in the store's outbox. Clones share their state.
#[derive(Clone)]
pub(crate) struct Notifier {
    home: Home,
    config: LiveConfig,
    supervisors: Arc<Supervisors>,
    /// Changes when there may be something new to deliver.
    woken: watch::Sender<()>,
}

impl Notifier {
    pub fn new(home: Home, config: LiveConfig, supervisors: Arc<Supervisors>) -> Self {
        Self { home, config, supervisors, woken: watch::Sender::new(()) }
    }

    /// The channels for which notifications are to be stored.
    pub fn channels(&self) -> Vec<&'static str> {
        // A broken config may name either. What it turns out not to name is dropped later.
        let Ok(config) = self.config.last_good() else { return CHANNELS.into() };
        let mut channels = Vec::new();
        if config.notify.command.is_some() {
            channels.push(COMMAND);
        }
        if config.notify.webhook.is_some() {
            channels.push(WEBHOOK);
        }
        channels
    }

    /// Has the outbox looked at again.
    pub fn wake(&self) {
        self.woken.send_replace(());
    }

    /// Wakes delivery if the commit may have put something in the outbox.
    pub fn on_commit(&self, append: &Append) {
        if append.events.iter().any(|(_, event)| event.may_notify()) && !self.channels().is_empty() {
            self.wake();
        }
    }

    /// Delivers a channel's notifications one at a time, and never returns. With none to deliver, it does not wake.
    pub async fn deliver(&self, store: &Store, channel: &'static str) {
        let mut woken = self.woken.subscribe();
        let mut client = None;
        loop {
            woken.mark_unchanged();
            let wait = self.deliver_next(store, channel, &mut client).await.unwrap_or_else(|error| {
                tracing::warn!("cannot deliver notifications: {error}");
                TIMEOUT
            });
            let _ = tokio::time::timeout(wait, woken.changed()).await;
        }
    }

    /// Delivers one notification if one is due. Returns how long to wait before looking again.
    async fn deliver_next(
        &self,
        store: &Store,
        channel: &'static str,
        client: &mut Option<reqwest::Client>,
    ) -> Result<Duration, Error> {
        let Some(entry) = store.read(move |journal| Ok(journal.next_in_outbox(channel)?)).await? else {
            return Ok(Duration::MAX);
        };
        let wait_ms = entry.due_at_ms - now_ms();
        if wait_ms > 0 {
            return Ok(Duration::from_millis(wait_ms.cast_unsigned()));
        }

        let config = self.config.last_good()?;
        let body = match &config.console_url {
            Some(console_url) => with_url(&entry.body, console_url),
            None => entry.body.clone(),
        };
        let outcome = match (serde_json::from_str(&body), &config.notify.command, &config.notify.webhook) {
            (Ok(envelope), Some(line), _) if channel == COMMAND => self.run_command(line, &envelope, &body).await,
            (Ok(envelope), _, Some(webhook)) if channel == WEBHOOK => post(client, webhook, &envelope, &body).await,
            // The user has taken the channel out of the config.
            _ => Ok(()),
        };

        let retry_at_ms = match outcome {
            Ok(()) => None,
            Err(why) if entry.attempts + 1 >= MAX_ATTEMPTS => {
                tracing::warn!("the notify {channel} failed: {why}; giving up");
                None
            }
            Err(why) => {
                tracing::warn!("the notify {channel} failed: {why}; it is tried again");
                Some(now_ms() + retry_delay_ms(&entry))
            }
        };
        store.settle_outbox_entry(entry, retry_at_ms).await?;
        Ok(Duration::ZERO)
    }

    /// Runs the user's command under a supervisor, so that nothing of it outlasts its time limit or the daemon.
    async fn run_command(&self, line: &str, envelope: &Envelope, body: &str) -> Result<(), String> {
        let mut env = Env::capture();
        let secrets = Secrets::of(&env, &[]);
        env.0.insert("LEV_DELIVERY_ID".into(), envelope.delivery_id.clone());
        env.0.insert("LEV_EVENT".into(), envelope.event.clone());
        env.0.insert("LEV_RUN_ID".into(), envelope.run_id.clone());
        env.0.insert("LEV_HOME".into(), self.home.path().display().to_string());
        let spec = JobSpec {
            program: Program::Shell { line: line.to_owned(), has_input: true },
            workdir: self.home.path().to_owned(),
            env: env.0,
            timeout: Some(TIMEOUT),
            confinement: None,
        };
        let job = self.supervisors.start_transient_job(Owner::User, spec).await;
        let job = job.map_err(|error| format!("cannot start it: {error}"))?;
        job.write(String::new(), format!("{body}\n"));
        job.close_input();

        let exit = job.wait().await;
        if exit.ending == ProcessEnding::Exited(0) {
            return Ok(());
        }
        let ending = CommandEnding::of(exit, Some(TIMEOUT.as_secs_f64()), false).summary();
        let printed = excerpt(&last_words(&job, secrets, LOGGED_BYTES), LOGGED_BYTES);
        Err(if printed.is_empty() { ending } else { format!("{ending}: {printed}") })
    }
}

fn retry_delay_ms(entry: &OutboxEntry) -> i64 {
    (FIRST_RETRY_MS << entry.attempts.min(16)).min(MAX_RETRY_MS)
}

/// Signs a body as the Standard Webhooks specification describes.
fn signature(key: &[u8], id: &str, seconds: i64, body: &str) -> String {
    let mut mac = hmac::Hmac::<sha2::Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.update(format!("{id}.{seconds}.{body}").as_bytes());
    format!("v1,{}", base64::prelude::BASE64_STANDARD.encode(mac.finalize().into_bytes()))
}

/// `client` is built at its first use, and then kept.
async fn post(
    client: &mut Option<reqwest::Client>,
    webhook: &Webhook,
    envelope: &Envelope,
    body: &str,
) -> Result<(), String> {
    let client = match client {
        Some(client) => client,
        None => {
            let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT);
            client.insert(builder.build().map_err(cause)?)
        }
    };
    let seconds = now_ms() / 1000;
    let request = client
        .post(webhook.url.clone())
        .body(body.to_owned())
        .header("content-type", "application/json")
        .header("webhook-id", &envelope.delivery_id)
        .header("webhook-timestamp", seconds)
        .header("webhook-signature", signature(&webhook.key, &envelope.delivery_id, seconds, body));
    let status = request.send().await.map_err(cause)?.status();
    if status.is_success() { Ok(()) } else { Err(format!("it answered {status}")) }
}
