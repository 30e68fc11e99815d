//! Reads an agent's output with no process behind it.

use lev_core::{Access, Heard};

use crate::dialect::{self, Out};
use crate::{Adapter, TurnOptions};

/// What a run would hear of a turn in which the agent printed `output` and had every question approved.
pub fn replay(adapter: &Adapter, output: &[u8]) -> Vec<Heard> {
    let options = TurnOptions {
        prompt: "Work.".into(),
        access: Access::Ask,
        model: None,
        effort: None,
        session: None,
        workdir: "/".into(),
        is_continuing: false,
        is_shell_ruled_out: false,
        cost_left_usd: None,
    };
    let (mut out, mut all) = (Out::default(), Vec::new());
    let (mut dialect, mut lines) = (dialect::open(adapter, &options, &mut out), output.split(|byte| *byte == b'\n'));
    while let Some(line) = lines.next().filter(|_| out.outcome.is_none()) {
        dialect.read(&dialect::parse(line), &mut out);
        for heard in std::mem::take(&mut out.heard) {
            if let Heard::Asked { ask, .. } = &heard {
                dialect.answer(ask, None, &mut out);
            }
            all.push(heard);
        }
    }
    out.flush();
    all.extend(out.heard);
    all
}
