//! Tells when the clock jumps: when it is set, and when the machine wakes from a suspend.
//!
//! A sleep notices neither, so whoever waits for a time of day must then work out their wait again.

use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::time::Duration;

use tokio::net::unix::pipe::Receiver;

/// How often a jump is assumed where the system tells of none.
const POLL_INTERVAL: Duration = Duration::from_secs(30);
/// A time in the year 2223, which the kernel can still count to.
const NEVER_SECS: i64 = 8_000_000_000;

/// A watch on the system's clock. No jump after its making is missed.
pub(crate) struct ClockJumps {
    /// A timer that never expires, and that the kernel cancels at each jump. It is read as a pipe is.
    timer: Option<Receiver>,
}

impl ClockJumps {
    pub fn watch() -> Self {
        Self::with_expiry(NEVER_SECS)
    }

    fn with_expiry(expiry_secs: i64) -> Self {
        Self { timer: cancellable_timer(expiry_secs).and_then(Receiver::from_owned_fd_unchecked).ok() }
    }

    /// Completes when the clock may have jumped. It is safe to cancel.
    pub async fn next(&self) {
        while let Some(timer) = &self.timer
            && timer.readable().await.is_ok()
        {
            match timer.try_read(&mut [0; 8]) {
                Ok(_) => return,
                // The timer stays set for the next jump.
                Err(error) if error.raw_os_error() == Some(libc::ECANCELED) => return,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => break,
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

#[cfg(target_os = "linux")]
fn cancellable_timer(expiry_secs: i64) -> std::io::Result<OwnedFd> {
    use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

    let timer = rustix::time::timerfd_create(TimerfdClockId::Realtime, TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC)?;
    let expiry =
        Itimerspec { it_interval: Timespec::default(), it_value: Timespec { tv_sec: expiry_secs, tv_nsec: 0 } };
    rustix::time::timerfd_settime(&timer, TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET, &expiry)?;
    Ok(timer)
}

#[cfg(not(target_os = "linux"))]
fn cancellable_timer(_expiry_secs: i64) -> std::io::Result<OwnedFd> {
    Err(ErrorKind::Unsupported.into())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    /// A test cannot set the clock. A timer that has expired wakes its reader just as one that was cancelled does.
    #[tokio::test]
    async fn each_signal_of_the_kernel_is_told_once() {
        let jumps = ClockJumps::with_expiry(1);
        tokio::time::timeout(POLL_INTERVAL / 2, jumps.next()).await.unwrap();
        assert_eq!(jumps.next().now_or_never(), None);
        assert!(ClockJumps::watch().timer.is_some());
    }
}
