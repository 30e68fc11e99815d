//! `lev web link`, `devices` and `revoke`.

use anstyle::{Ansi256Color, Color, Style};
use chrono::{DateTime, Local};
use lev_protocol::{Env, Error, ErrorCode, Home};
use lev_web::{Device, Devices, LINK_LIFETIME, SignInLinks, running_console};
use serde_json::json;

use super::{refuse_agents, require_user};
use crate::{browser, terminal};

/// A camera needs dark on light, whatever the terminal's own colours are.
const BLACK_ON_WHITE: Style =
    Style::new().fg_color(Some(Color::Ansi256(Ansi256Color(16)))).bg_color(Some(Color::Ansi256(Ansi256Color(231))));

pub async fn link(home: &Home) -> Result<(), Error> {
    require_user(home, "get a sign-in link").await?;
    let Some(url) = running_console(home) else {
        return Err(Error::new(ErrorCode::WrongState, "no console is running").with_hint("start one with `lev web`"));
    };
    invite(home, &url, None)
}

/// Prints a link to the console at `url`, and has a browser sign in at `browser_url` with another.
pub fn invite(home: &Home, url: &str, browser_url: Option<&String>) -> Result<(), Error> {
    let links = SignInLinks::of(home);
    let link = links.create(url)?;
    if terminal::is_interactive() {
        for row in SignInLinks::qr_code(&link).unwrap_or_default().lines() {
            terminal::write(BLACK_ON_WHITE, row);
            terminal::write_raw(b"\n");
        }
    }
    terminal::line(&link);
    terminal::aside(&format!("this link signs one browser in, within {} minutes", LINK_LIFETIME.as_secs() / 60));

    let env = Env::capture();
    if let Some(browser_url) = browser_url
        && browser::program(&env).is_some()
    {
        browser::open(&env, &links.create_page(browser_url)?.to_string_lossy());
    }
    Ok(())
}

pub async fn devices(home: &Home, as_json: bool) -> Result<(), Error> {
    refuse_agents(home, "list the console's devices").await?;
    let devices = Devices::of(home).list();
    if as_json {
        terminal::json(&json!({ "devices": devices }));
    } else if devices.is_empty() {
        terminal::advice("no device is signed in; `lev web` prints a link");
    } else {
        let row = |device: Device| [device.id, device.name, time(device.signed_in_at), time(device.last_seen_at)];
        terminal::table(["ID", "DEVICE", "SIGNED IN", "LAST SEEN"], devices.into_iter().map(row));
    }
    Ok(())
}

/// With no id, it signs every device out.
pub async fn revoke(home: &Home, id: Option<&str>) -> Result<(), Error> {
    refuse_agents(home, "sign a device out").await?;
    let devices = Devices::of(home);
    let ids = match id {
        Some(id) => vec![id.to_owned()],
        None => {
            SignInLinks::of(home).revoke_all()?;
            devices.list().into_iter().map(|device| device.id).collect()
        }
    };
    for id in &ids {
        terminal::line(&format!("signed out {id}: {}", devices.revoke(id)?.name));
    }
    if ids.is_empty() {
        terminal::line("no device was signed in");
    }
    Ok(())
}

fn time(seconds: i64) -> String {
    DateTime::from_timestamp(seconds, 0).unwrap_or_default().with_timezone(&Local).format("%Y-%m-%d %H:%M").to_string()
}
