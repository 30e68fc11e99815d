//! Turns a one-time link into a device.
//!
//! Invariant: opening the link uses nothing up, because chat programs open links to preview them. The script posts it.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{Html, IntoResponse, Response};
use maud::html;
use serde::Deserialize;

use crate::access::{Device, LINK_LIFETIME};
use crate::actions::Outcome;
use crate::app::{App, Form, Query};
use crate::guard::new_cookie;
use crate::html::layout::{self, View};
use crate::refusal::Refusal;

pub const PATH: &str = "/sign-in";

/// What marks each in a `User-Agent`. The first that is found counts, because most name others too.
const BROWSERS: [(&str, &str); 7] = [
    ("Edg", "Edge"),
    ("OPR/", "Opera"),
    ("Firefox/", "Firefox"),
    ("FxiOS/", "Firefox"),
    ("Chrome/", "Chrome"),
    ("CriOS/", "Chrome"),
    ("Safari/", "Safari"),
];
const SYSTEMS: [(&str, &str); 7] = [
    ("iPhone", "iPhone"),
    ("iPad", "iPad"),
    ("Android", "Android"),
    ("CrOS", "ChromeOS"),
    ("Mac OS", "macOS"),
    ("Windows", "Windows"),
    ("Linux", "Linux"),
];

#[derive(Deserialize)]
pub struct Link {
    /// The token, or a whole link that was pasted.
    token: Option<String>,
}

pub fn view(token: Option<&str>) -> View {
    let main = html! {
        form.panel.sign-in #sign-in method="post" action=(PATH) data-at-once[token.is_some()] {
            img src="/icon.svg" alt="" width="48" height="48";
            h1 { "Sign in to lev" }
            p {
                "Run " code { "lev web link" }
                " on the machine where lev runs. Then open its link, scan its code, or paste the link here."
            }
            label {
                "Link" input name="token" value=[token] required autocomplete="off" autocapitalize="off"
                    spellcheck="false";
            }
            div.buttons { button.primary { "Sign in" } }
            noscript { p.caution { "The console needs JavaScript." } }
        }
    };
    View::new("Sign in", None, main)
}

pub async fn page(Query(link): Query<Link>) -> Html<String> {
    layout::bare(&view(link.token.as_deref()))
}

pub async fn redeem(
    State(app): State<Arc<App>>,
    earlier: Option<Extension<Device>>,
    headers: HeaderMap,
    Form(link): Form<Link>,
) -> Result<Response, Refusal> {
    let given = link.token.unwrap_or_default();
    let token = given.rsplit("token=").next().unwrap_or_default().trim();
    if !app.links.redeem(token) {
        let minutes = LINK_LIFETIME.as_secs() / 60;
        let why = format!("this link is used up, or older than {minutes} minutes; `lev web link` prints a new one");
        return Err(Refusal::forbidden(why));
    }
    let credentials = app.devices.add(device_name(&headers))?;
    if let Some(Extension(earlier)) = earlier {
        // Its cookie is about to be replaced, so no one could use it again.
        let _ = app.devices.revoke(&earlier.id);
    }
    app.refresh_pages();
    let cookie = new_cookie(&app, credentials.cookie, &headers);
    let outcome = Outcome { key: Some(credentials.key), ..Outcome::go_to("/".into()) };
    Ok(([(header::SET_COOKIE, cookie)], outcome).into_response())
}

fn device_name(headers: &HeaderMap) -> String {
    let agent = headers.get(header::USER_AGENT).and_then(|agent| agent.to_str().ok()).unwrap_or_default();
    let find =
        |known: &[(&str, &'static str)]| known.iter().find(|(mark, _)| agent.contains(mark)).map(|(_, name)| *name);
    let browser = find(&BROWSERS).unwrap_or("A browser");
    find(&SYSTEMS).map_or_else(|| browser.into(), |system| format!("{browser} on {system}"))
}
