//! The paths of those pages of the web console that notifications link to.

use std::fmt::Display;

pub const SCHEDULES: &str = "/schedules";

pub fn request(id: impl Display) -> String {
    format!("/requests/{id}")
}

pub fn run(id: impl Display) -> String {
    format!("/runs/{id}")
}
