//! The console's addresses. A GET changes nothing.

use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};

use crate::actions::{self, answer, review, start, steer};
use crate::app::App;
use crate::pages::{self, changes, devices, inbox, new_run, run, runs, schedules, sign_in, usage};
use crate::{assets, guard};

pub fn router(app: Arc<App>) -> Router {
    Router::new()
        .route("/", get(inbox::all))
        .route("/requests/{id}", get(inbox::one).post(answer::answer))
        .route("/runs", get(runs::list).post(start::start))
        .route("/runs/{id}", get(run::transcript))
        .route("/runs/{id}/details", get(run::details))
        .route("/runs/{id}/entries/{entry}/body", get(run::fragments::body))
        .route("/runs/{id}/entries/{entry}/earlier", get(run::fragments::earlier))
        .route("/runs/{id}/entries/{entry}/images/{number}", get(run::fragments::image))
        .route("/runs/{id}/changes", get(changes::page))
        .route("/runs/{id}/changes/files", get(changes::files))
        .route("/runs/{id}/changes/{digest}/{file}/{chunk}", get(changes::chunk))
        .route("/runs/{id}/message", post(steer::message))
        .route("/runs/{id}/pause", post(steer::pause))
        .route("/runs/{id}/resume", post(steer::resume))
        .route("/runs/{id}/cancel", post(steer::cancel))
        .route("/runs/{id}/fork", post(start::fork))
        .route("/runs/{id}/comment", post(review::comment))
        .route("/runs/{id}/undo", post(review::undo))
        .route("/runs/{id}/land", post(review::land))
        .route("/new", get(new_run::page))
        .route(lev_protocol::pages::SCHEDULES, get(schedules::page).post(actions::schedules::change))
        .route("/usage", get(usage::page))
        .route("/devices", get(devices::page).post(devices::revoke))
        .route(sign_in::PATH, get(sign_in::page).post(sign_in::redeem))
        .route("/status", get(pages::status))
        .fallback(assets::serve)
        .method_not_allowed_fallback(assets::wrong_method)
        .layer(from_fn_with_state(Arc::clone(&app), guard::guard))
        .with_state(app)
}
