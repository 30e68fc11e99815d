//! The browsers that are signed in.

use std::time::Duration;

use axum::response::Response;
use maud::html;
use serde::Deserialize;

use crate::actions::Outcome;
use crate::app::{Form, Visit};
use crate::html::layout::{Section, View};
use crate::html::words::{Text, time};
use crate::live::{self, Page};
use crate::refusal::Refusal;

struct DeviceList;

pub async fn page(visit: Visit) -> Result<Response, Refusal> {
    live::respond(visit, DeviceList).await
}

impl Page for DeviceList {
    const PACE: Duration = Duration::from_millis(250);

    async fn render(&mut self, visit: &Visit) -> Result<View, Refusal> {
        let main = html! {
            header.heading { h1 { "Devices" } }
            p.quiet {
                "These browsers can see and answer every run. To add one, run " code { "lev web link" }
                " in a terminal."
            }
            div.list {
                @for device in visit.app.devices.list() {
                    @let is_this = device.id == visit.device.id;
                    article.card id={ "device-" (device.id) } data-guard {
                        h2 { (Text(&device.name)) @if is_this { " " span.badge.working { "This one" } } }
                        dl {
                            dt { "Signed in" } dd { (time(device.signed_in_at * 1000)) }
                            dt { "Last seen" } dd { (time(device.last_seen_at * 1000)) }
                            dt { "Id" } dd { code { (device.id) } }
                        }
                        form.buttons method="post" action="/devices" {
                            button.danger name="id" value=(device.id)
                                data-confirm="Sign this device out? It will need a new link." { "Sign out" }
                        }
                    }
                }
            }
        };
        Ok(View::new("Devices", Some(Section::Devices), main))
    }
}

#[derive(Deserialize)]
pub struct Revocation {
    id: String,
}

pub async fn revoke(visit: Visit, Form(form): Form<Revocation>) -> Result<Outcome, Refusal> {
    let device = visit.app.devices.revoke(&form.id)?;
    visit.app.refresh_pages();
    if device.id == visit.device.id {
        return Ok(Outcome::go_to(super::sign_in::PATH.into()));
    }
    Ok(Outcome::notice(&format!("{} is signed out", device.name)))
}
