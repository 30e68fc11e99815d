//! The sandbox. These tests need a kernel with Landlock, and fail without one.

#[cfg(target_os = "linux")]
mod cells;
#[cfg(target_os = "linux")]
mod confinement;
#[cfg(target_os = "linux")]
mod reading;
#[cfg(target_os = "linux")]
mod runs;
