//! The driver's part in a goal's check: letting it start, and starting it.

use std::time::Duration;

use lev_core::Input;
use lev_protocol::Error;

use super::Driver;
use super::effects::take_permit;
use super::needs::Supply;
use crate::execute::jobs;
use crate::services::limiter::Resource;

impl Driver {
    /// Lets the check start once there is room. It costs only time, so no other limit of the budget holds it back.
    pub(super) fn admit_check(&mut self) -> Result<Supply, Error> {
        let time_left = self.in_flight.tracker.as_ref().and_then(|tracker| tracker.time_left());
        if time_left == Some(Duration::ZERO)
            && let Some((limit, why)) = self.in_flight.limit_reached()
        {
            return Ok(Supply::Given(Input::OverBudget(limit, why)));
        }
        if !self.hold_permit(Resource::of_commands(&self.transaction.run)) {
            return Ok(Supply::AwaitMessage);
        }
        let run = &self.transaction.run;
        jobs::reserve(&self.world.services, run.id(), run.next_check_job(), None)?;
        Ok(Supply::Given(Input::CheckAdmitted))
    }

    /// Starts the check that the journal shows as started, or goes on with an earlier daemon's.
    pub(super) async fn run_check(&mut self) {
        let services = &self.world.services;
        let run = &self.transaction.run;
        let resource = Resource::of_commands(run);
        let held = take_permit(&mut self.permits, &resource);
        let permit = held.unwrap_or_else(|| self.world.limiter.acquire_at_once(resource));
        // A limit may be set while the check runs, in which time the run needs nothing that would fetch a tracker.
        self.in_flight.tracker = self.world.budgets.tracker(&services.store, run.root()).await.ok();
        self.in_flight.run_check(services, run, Some(permit)).await;
    }
}
