//! Drives runs. Each run that has work has a driver, and the only way to change a run is a message to that driver.

mod driver;
pub(crate) mod message;
mod restore_points;
pub(crate) mod trust;
mod undo;
pub(crate) mod world;
