//! Tells the user's command and webhook when a run parks or ends.
//!
//! Invariant: a notification is delivered at least once, always with the same id, and never holds up a run. Text from a
//! run travels only as JSON, on standard input or in the body.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use hmac::{KeyInit, Mac};
use lev_models::cause;
use lev_protocol::{Error, Notification};
use lev_store::Letter;
use rustix::process::{Pid, Signal};
use tokio::io::AsyncWriteExt;

use crate::world::{World, now_ms};
use lev_config::{Config, Webhook};

const COMMAND: &str = "command";
const WEBHOOK: &str = "webhook";
pub(crate) const CHANNELS: [&str; 2] = [COMMAND, WEBHOOK];

const TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_RETRY_MS: i64 = 1000;
const MAX_RETRY_MS: i64 = 3_600_000;
/// With the waits between them, these take about three days.
const MAX_ATTEMPTS: u32 = 84;

pub(crate) fn channels(config: &Config) -> Vec<&'static str> {
    let set = [(COMMAND, config.notify.command.is_some()), (WEBHOOK, config.notify.webhook.is_some())];
    set.into_iter().filter_map(|(channel, is_set)| is_set.then_some(channel)).collect()
}

/// Delivers one at a time. With none to deliver, it does not wake.
pub(crate) async fn deliver(world: Arc<World>, channel: &'static str) {
    let (mut posted, mut client) = (world.letters.subscribe(), None);
    loop {
        posted.mark_unchanged();
        let wait_ms = deliver_next(&world, channel, &mut client).await.unwrap_or_else(|error| {
            tracing::warn!("cannot deliver notifications: {error}");
            Some(TIMEOUT.as_millis() as u64)
        });
        let _ = tokio::time::timeout(wait_ms.map_or(Duration::MAX, Duration::from_millis), posted.changed()).await;
    }
}

/// Returns how long it is until the next one is due.
async fn deliver_next(
    world: &World,
    channel: &'static str,
    client: &mut Option<reqwest::Client>,
) -> Result<Option<u64>, Error> {
    let Some(letter) = world.store.read(move |journal| Ok(journal.next_letter(channel)?)).await? else {
        return Ok(None);
    };
    if let Ok(wait_ms @ 1..) = u64::try_from(letter.due_at_ms - now_ms()) {
        return Ok(Some(wait_ms));
    }
    let config = world.config.last_good()?;
    let outcome = match (serde_json::from_str(&letter.body), &config.notify.command, &config.notify.webhook) {
        (Ok(told), Some(line), _) if channel == COMMAND => run(world, line, &told, &letter).await,
        (Ok(told), _, Some(webhook)) if channel == WEBHOOK => post(client, webhook, &told, &letter).await,
        // The user has taken the channel out of the config.
        _ => Ok(()),
    };
    let retry_at_ms = outcome.err().and_then(|why| {
        let is_last = letter.attempts + 1 >= MAX_ATTEMPTS;
        tracing::warn!(
            "the notify {channel} failed: {why}; {}",
            if is_last { "giving up" } else { "it is tried again" }
        );
        (!is_last).then(|| now_ms() + (FIRST_RETRY_MS << letter.attempts.min(16)).min(MAX_RETRY_MS))
    });
    world.store.settle_letter(letter, retry_at_ms).await.map(|()| Some(0))
}

async fn run(world: &World, line: &str, told: &Notification, letter: &Letter) -> Result<(), String> {
    let event = serde_json::json!(told.event);
    let child = tokio::process::Command::new("/bin/sh")
        .args(["-c", line])
        .envs([("LEV_DELIVERY_ID", &*told.delivery_id), ("LEV_EVENT", event.as_str().unwrap_or_default())])
        .env("LEV_RUN_ID", told.run_id.as_str())
        .env("LEV_HOME", world.home.path())
        .current_dir(world.home.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .process_group(0)
        .spawn()
        .map_err(|error| format!("cannot start it: {error}"))?;
    let mut group = Group(child);
    let input = group.0.stdin.take();
    let feed = async {
        // A command need not read it.
        let _ = input?.write_all(format!("{}\n", letter.body).as_bytes()).await;
        Some(())
    };
    let ended = tokio::time::timeout(TIMEOUT, async { tokio::join!(feed, group.0.wait()).1 }).await;
    match ended {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(status.to_string()),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err(format!("it did not end within {} s", TIMEOUT.as_secs())),
    }
}

/// A command that leads a process group. If it is still running when this is dropped, the group is killed.
struct Group(tokio::process::Child);

impl Drop for Group {
    fn drop(&mut self) {
        // There is an id only until the process has been waited for, so it can name no other.
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = rustix::process::kill_process_group(leader, Signal::KILL);
        }
    }
}

/// As the Standard Webhooks specification has it.
fn signature(key: &[u8], id: &str, seconds: i64, body: &str) -> String {
    let mut mac = hmac::Hmac::<sha2::Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.update(format!("{id}.{seconds}.{body}").as_bytes());
    format!("v1,{}", base64::prelude::BASE64_STANDARD.encode(mac.finalize().into_bytes()))
}

async fn post(
    client: &mut Option<reqwest::Client>,
    webhook: &Webhook,
    told: &Notification,
    letter: &Letter,
) -> Result<(), String> {
    let build = || reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT).build();
    let client = client.insert(client.clone().map_or_else(build, Ok).map_err(cause)?);
    let seconds = now_ms() / 1000;
    let request = (client.post(webhook.url.clone()).body(letter.body.clone()))
        .header("content-type", "application/json")
        .header("webhook-id", &told.delivery_id)
        .header("webhook-timestamp", seconds)
        .header("webhook-signature", signature(&webhook.key, &told.delivery_id, seconds, &letter.body));
    let status = request.send().await.map_err(cause)?.status();
    if status.is_success() { Ok(()) } else { Err(format!("it answered {status}")) }
}
