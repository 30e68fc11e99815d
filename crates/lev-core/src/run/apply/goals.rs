//! How a goal's checks, and a handover to another agent, change a run.

use crate::{CheckRecord, Run};

impl Run {
    pub(super) fn apply_check_record(&mut self, record: &CheckRecord) {
        self.checks.apply(record);
        if let CheckRecord::Finished { .. } = record {
            self.permissions.hosts_mut().end_command();
        }
    }

    /// The settings are then read again, because the config may give each agent permissions of its own.
    pub(in crate::run) fn apply_handover(&mut self, to: &str) {
        let Some(via) = &mut self.launch.via else { return };
        self.external.hand_over(&via.agent, to);
        to.clone_into(&mut via.agent);
        to.clone_into(&mut self.launch.agent);
        self.turn.mark_settings_stale();
    }
}
