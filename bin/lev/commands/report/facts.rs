//! Folds the events of a run and its children into the facts of a report.
//!
//! Invariant: a command counts as run after the last edit only if it started after that.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use lev_protocol::text::excerpt;
use lev_protocol::{
    CallId, CallKind, CallPreview, CallResult, CallStatus, ChangedPaths, EndReason, EventKind, FileChange, Home,
    Interaction, InteractionKind, PathChange, RequestId, RunId, RunStatus, Settlement, Usage, WaitReason, Waiting,
    WorldEvent,
};

/// How much of a command or a question is kept.
const MAX_CHARS: usize = 200;

/// A changed file.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct File {
    /// The child in whose own folder it is, if it is not in the run's.
    pub elsewhere: Option<RunId>,
    pub path: String,
}

/// A command that has run.
pub struct Check {
    pub run: RunId,
    pub command: String,
    pub ending: Ending,
    /// It is the check of the run's goal.
    pub is_goal: bool,
    pub has_changed_files: bool,
    call: Option<CallId>,
    /// The numbers of the events with which it started and ended.
    started: u64,
    ended: u64,
}

/// How a command has ended.
pub enum Ending {
    Exited(i32),
    /// It has no exit code, and these words say why.
    Other(String),
}

/// A request to a person.
pub struct Request {
    pub run: RunId,
    pub subject: String,
    pub settlement: Option<Settlement>,
}

/// A call that has no result yet.
struct OpenCall {
    preview: CallPreview,
    started: u64,
    was_asked_about: bool,
    has_changed_files: bool,
}

/// A goal's check that is running.
struct OpenCheck {
    started: u64,
    has_changed_files: bool,
}

/// What is known of one run of the tree.
#[derive(Default)]
struct Member {
    /// The folder from which its changes are named: its own worktree, or else its workdir.
    top: PathBuf,
    calls: HashMap<CallId, OpenCall>,
    goal_check: Option<OpenCheck>,
    /// The number of the last event before its turn.
    turn_began: u64,
    /// What its file tools have changed in this turn. That counts only if no restore point has told of the turn.
    tool_changes: Vec<(File, PathChange)>,
    has_restore_points: bool,
    has_run_commands: bool,
}

/// All that a report says.
pub struct Facts {
    home: Home,
    root: RunId,
    members: HashMap<RunId, Member>,
    /// What has become of each file, all in all.
    pub files: BTreeMap<File, PathChange>,
    /// Whether the last total had other files than the lists before it.
    has_total_differed: bool,
    /// What has landed is not what the run had changed.
    pub has_landed_otherwise: bool,
    /// Some list of changed files was cut short.
    pub has_unlisted_files: bool,
    /// In some turn only the file tools' changes are known, and commands ran too.
    pub may_lack_changes: bool,
    checks: Vec<Check>,
    last_edit: u64,
    /// The last event that told of changes without saying when in their turn they were made.
    last_untimed_edit: u64,
    pub requests: Vec<Request>,
    request_places: HashMap<RequestId, usize>,
    /// Edits and commands that ran without a request.
    pub unasked_calls: usize,
    pub turns: usize,
    /// Why the run's last turn ended.
    pub end_reason: Option<EndReason>,
    pub working_ms: i64,
    pub waiting_ms: i64,
    /// What the run has been doing, and since when.
    activity: Option<(Activity, i64)>,
    pub usage: Usage,
    pub cost_usd: f64,
    pub priced_calls: usize,
    pub unpriced_calls: usize,
}

#[derive(Clone, Copy)]
enum Activity {
    Working,
    Waiting,
}

impl Activity {
    fn of(status: RunStatus, waiting_on: Option<&Waiting>) -> Option<Self> {
        let reason = waiting_on.map(|waiting| waiting.reason);
        let waits_for_work = matches!(reason, Some(WaitReason::Children | WaitReason::FanOutWorkers));
        match status {
            RunStatus::Running => Some(Self::Working),
            RunStatus::WaitingInput if waits_for_work => Some(Self::Working),
            RunStatus::WaitingInput | RunStatus::Paused => Some(Self::Waiting),
            RunStatus::Starting | RunStatus::Complete | RunStatus::Error | RunStatus::Cancelled => None,
        }
    }
}

/// The start of a text. Its first line alone may say nothing of what a command does.
fn on_one_line(text: &str) -> String {
    excerpt(&text.trim().replace('\n', " ↵ "), MAX_CHARS)
}

/// What two changes of one file come to. A file that came and went has none.
fn combined(earlier: PathChange, later: PathChange) -> Option<PathChange> {
    match (earlier, later) {
        (PathChange::Added, PathChange::Deleted) => None,
        (PathChange::Added, PathChange::Added | PathChange::Modified) => Some(PathChange::Added),
        (PathChange::Modified | PathChange::Deleted, PathChange::Deleted) => Some(PathChange::Deleted),
        (PathChange::Modified | PathChange::Deleted, PathChange::Added | PathChange::Modified) => {
            Some(PathChange::Modified)
        }
    }
}

/// What a file tool's change does to each path.
fn paths_of(change: &FileChange) -> Vec<(&Path, PathChange)> {
    match &change.moved_from {
        Some(from) => vec![(from, PathChange::Deleted), (&change.path, PathChange::Added)],
        None if change.removed => vec![(&change.path, PathChange::Deleted)],
        None if change.old_text.is_none() => vec![(&change.path, PathChange::Added)],
        None => vec![(&change.path, PathChange::Modified)],
    }
}

impl Ending {
    fn of(result: &CallResult) -> Self {
        if let Some(code) = result.exit_code {
            return Self::Exited(code);
        }
        let words = match result.status {
            CallStatus::Completed => "done, with no exit code",
            CallStatus::Failed => "failed, with no exit code",
            CallStatus::Cancelled => "cancelled",
            CallStatus::Denied => "denied",
            CallStatus::OutcomeUnknown => "outcome unknown",
        };
        Self::Other(words.into())
    }
}

impl Facts {
    pub fn new(home: Home, root: RunId) -> Self {
        Self {
            home,
            root,
            members: HashMap::new(),
            files: BTreeMap::new(),
            has_total_differed: false,
            has_landed_otherwise: false,
            has_unlisted_files: false,
            may_lack_changes: false,
            checks: Vec::new(),
            last_edit: 0,
            last_untimed_edit: 0,
            requests: Vec::new(),
            request_places: HashMap::new(),
            unasked_calls: 0,
            turns: 0,
            end_reason: None,
            working_ms: 0,
            waiting_ms: 0,
            activity: None,
            usage: Usage::default(),
            cost_usd: 0.0,
            priced_calls: 0,
            unpriced_calls: 0,
        }
    }

    pub fn children(&self) -> usize {
        self.members.len().saturating_sub(1)
    }

    /// The commands that started after the last edit, or that made it.
    pub fn checks_after_last_edit(&self) -> Vec<&Check> {
        let counts = |check: &&Check| {
            check.started > self.last_edit || (check.has_changed_files && check.ended > self.last_edit)
        };
        self.checks.iter().filter(counts).collect()
    }

    /// Whether files may have changed after one of those commands.
    pub fn is_order_uncertain(&self) -> bool {
        self.checks_after_last_edit().iter().any(|check| check.ended < self.last_untimed_edit)
    }

    fn member(&mut self, run: &RunId) -> &mut Member {
        self.members.entry(run.clone()).or_default()
    }

    pub fn take(&mut self, event: WorldEvent) {
        // An event that is not stored is only a preview.
        let WorldEvent { seq: Some(seq), run_id: run, at_ms, kind, .. } = event else { return };
        match kind {
            EventKind::Spawned { workdir, .. } => {
                let own_worktree = self.home.worktree_of(&workdir).filter(|folder| folder.ends_with(run.as_str()));
                let top = own_worktree.unwrap_or(&workdir).to_owned();
                *self.member(&run) = Member { top, turn_began: seq, ..Member::default() };
            }
            EventKind::StatusChanged { status, waiting_on } if run == self.root => {
                self.change_activity(Activity::of(status, waiting_on.as_ref()), at_ms);
            }
            EventKind::Completed { reason, .. } => {
                self.end_turn(&run, seq);
                if run == self.root {
                    self.turns += 1;
                    self.end_reason = Some(reason);
                }
            }
            EventKind::TokensUsed { call, cost_usd, .. } => self.add_usage(call, cost_usd),
            EventKind::ToolCallProposed { call, preview, .. } => {
                let open = OpenCall { preview, started: seq, was_asked_about: false, has_changed_files: false };
                self.member(&run).calls.insert(call, open);
            }
            EventKind::ToolCallStarted { call, .. } => {
                if let Some(open) = self.member(&run).calls.get_mut(&call) {
                    open.started = seq;
                }
            }
            EventKind::ToolCallFinished { call, result, .. } => self.finish_call(run, call, &result, seq),
            EventKind::JobEnded { job, ending, .. } => {
                let mut checks = self.checks.iter_mut().rev();
                if let Some(check) = checks.find(|check| check.run == run && check.call == Some(job)) {
                    check.ending = Ending::Other(ending);
                }
            }
            EventKind::CheckStarted { .. } => {
                self.member(&run).goal_check = Some(OpenCheck { started: seq, has_changed_files: false });
            }
            EventKind::CheckFinished { command, exit_code, ending, .. } => {
                let open = self.member(&run).goal_check.take();
                let OpenCheck { started, has_changed_files } =
                    open.unwrap_or(OpenCheck { started: seq, has_changed_files: false });
                self.checks.push(Check {
                    run,
                    command: on_one_line(&command),
                    ending: exit_code.map_or(Ending::Other(ending), Ending::Exited),
                    is_goal: true,
                    has_changed_files,
                    call: None,
                    started,
                    ended: seq,
                });
            }
            EventKind::FilesChanged { call, paths } => self.take_restore_point(&run, call, &paths, seq),
            EventKind::ChangesTotalled(paths) if run == self.root => self.take_total(&paths),
            EventKind::Undone(outcome) if outcome.restored.count() > 0 => {
                if run != self.root {
                    self.add_listed(&run, &outcome.restored);
                }
                self.last_edit = seq;
            }
            EventKind::Landed(_) if run == self.root => self.has_landed_otherwise = self.has_total_differed,
            EventKind::InteractionOpened { request } => self.open_request(&request),
            EventKind::InteractionSettled { request_id, settlement, .. } => {
                if let Some(place) = self.request_places.remove(&request_id) {
                    self.requests[place].settlement = Some(settlement);
                }
            }
            // A report has nothing of the rest.
            _ => {}
        }
    }

    /// Counts what the turns that are still under way have done so far.
    pub fn finish(&mut self) {
        let mut runs: Vec<_> = self.members.keys().cloned().collect();
        runs.sort();
        for run in runs {
            self.end_turn(&run, u64::MAX);
        }
    }

    fn change_activity(&mut self, next: Option<Activity>, at_ms: i64) {
        match self.activity {
            Some((Activity::Working, since_ms)) => self.working_ms += (at_ms - since_ms).max(0),
            Some((Activity::Waiting, since_ms)) => self.waiting_ms += (at_ms - since_ms).max(0),
            None => {}
        }
        self.activity = next.map(|activity| (activity, at_ms));
    }

    fn add_usage(&mut self, usage: Usage, cost_usd: Option<f64>) {
        self.usage = self.usage + usage;
        match cost_usd {
            Some(cost) => {
                self.cost_usd += cost;
                self.priced_calls += 1;
            }
            None => self.unpriced_calls += 1,
        }
    }

    fn end_turn(&mut self, run: &RunId, seq: u64) {
        let member = self.member(run);
        let next = Member { top: member.top.clone(), turn_began: seq, ..Member::default() };
        let ended = std::mem::replace(member, next);
        if ended.has_restore_points {
            return;
        }
        self.may_lack_changes |= ended.has_run_commands && !ended.tool_changes.is_empty();
        for (file, change) in ended.tool_changes {
            self.add_change(file, change);
        }
    }

    /// Names a path from the top of the run's folder if it lies there, and else from that of the child.
    fn file(&self, run: &RunId, path: &Path) -> File {
        let top_of = |run| self.members.get(run).map_or(Path::new(""), |member| &member.top);
        let path = top_of(run).join(path);
        if let Ok(inside) = path.strip_prefix(top_of(&self.root)) {
            return File { elsewhere: None, path: inside.display().to_string() };
        }
        match path.strip_prefix(top_of(run)) {
            Ok(inside) => File { elsewhere: Some(run.clone()), path: inside.display().to_string() },
            Err(_) => File { elsewhere: None, path: path.display().to_string() },
        }
    }

    fn add_change(&mut self, file: File, change: PathChange) {
        let all_in_all = match self.files.remove(&file) {
            Some(earlier) => combined(earlier, change),
            None => Some(change),
        };
        if let Some(change) = all_in_all {
            self.files.insert(file, change);
        }
    }

    fn add_listed(&mut self, run: &RunId, paths: &ChangedPaths) {
        self.has_unlisted_files |= paths.unlisted > 0;
        for changed in &paths.files {
            self.add_change(self.file(run, Path::new(&changed.path)), changed.change);
        }
    }

    /// Replaces the files of the run's own folder.
    fn take_total(&mut self, paths: &ChangedPaths) {
        let own_files = |facts: &Self| -> Vec<File> {
            facts.files.keys().filter(|file| file.elsewhere.is_none() && !file.path.ends_with('/')).cloned().collect()
        };
        let earlier = own_files(self);
        self.files.retain(|file, _| file.elsewhere.is_some());
        self.has_unlisted_files = false;
        self.add_listed(&self.root.clone(), paths);
        self.has_total_differed = own_files(self) != earlier;
    }

    fn take_restore_point(&mut self, run: &RunId, call: Option<CallId>, paths: &ChangedPaths, seq: u64) {
        self.add_listed(run, paths);
        let files: Vec<_> = paths.files.iter().map(|changed| self.file(run, Path::new(&changed.path))).collect();
        let member = self.member(run);
        member.has_restore_points = true;
        if let Some(call) = call {
            if let Some(open) = member.calls.get_mut(&call) {
                open.has_changed_files = true;
            }
            self.last_edit = seq;
            return;
        }
        if let Some(open) = &mut member.goal_check {
            open.has_changed_files = true;
            self.last_edit = seq;
            return;
        }
        // A point for a hook, a job or another agent's whole turn does not say when.
        // The file tools do, for what they have changed.
        let is_told = |file: &File| member.tool_changes.iter().any(|(told, _)| told == file);
        if !files.iter().all(is_told) {
            let turn_began = member.turn_began;
            self.last_edit = self.last_edit.max(turn_began);
            self.last_untimed_edit = seq;
        }
    }

    fn finish_call(&mut self, run: RunId, call: CallId, result: &CallResult, seq: u64) {
        let Some(open) = self.member(&run).calls.remove(&call) else { return };
        let acts = matches!(open.preview.kind, CallKind::Edit | CallKind::Execute);
        if !acts || result.status == CallStatus::Denied {
            return;
        }
        if !open.was_asked_about && result.status != CallStatus::Cancelled {
            self.unasked_calls += 1;
        }

        if open.preview.kind == CallKind::Execute {
            self.member(&run).has_run_commands = true;
            self.checks.push(Check {
                run,
                command: on_one_line(&open.preview.title),
                ending: Ending::of(result),
                is_goal: false,
                has_changed_files: open.has_changed_files,
                call: Some(call),
                started: open.started,
                ended: seq,
            });
        } else if result.status == CallStatus::Completed {
            let mut paths: Vec<_> = open.preview.all_changes().flat_map(paths_of).collect();
            if paths.is_empty() {
                // Another agent may only name the files.
                paths = open.preview.paths.iter().map(|path| (path.as_path(), PathChange::Modified)).collect();
            }
            let changes: Vec<_> = paths.into_iter().map(|(path, change)| (self.file(&run, path), change)).collect();
            self.member(&run).tool_changes.extend(changes);
            self.last_edit = seq;
        }
    }

    fn open_request(&mut self, request: &Interaction) {
        if request.kind == InteractionKind::ClientTool {
            return;
        }
        if let Some(open) = self.member(&request.run_id).calls.get_mut(&request.call) {
            open.was_asked_about = true;
        }
        let is_about_a_call = request.kind == InteractionKind::ToolApproval
            && request.call != Interaction::NO_CALL
            && request.host().is_none();
        let subject = if is_about_a_call { &request.preview.title } else { &request.prompt };
        self.request_places.insert(request.id.clone(), self.requests.len());
        self.requests.push(Request { run: request.run_id.clone(), subject: on_one_line(subject), settlement: None });
    }
}
