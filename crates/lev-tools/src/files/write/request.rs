//! A call that changes files, as steps of one form whichever tool it names.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use lev_blueprint::tools::{EDIT_FILE, WRITE_FILE};
use lev_protocol::text::counted;

use super::patch::{self, Chunk, ChunkLine, Section, SectionKind};
use crate::arguments::{Edit, Patch, Replacement, Write};
use crate::workspace::{FileAccess, ResolvedPath, Workspace};

const MAX_FILES: usize = 200;

pub(crate) struct ChangeRequest {
    /// The files that it names, as they were written.
    paths: Vec<String>,
    pub(super) steps: Vec<Step>,
    pub(super) is_patch: bool,
    /// The folder in which a shell line would have applied the patch.
    cwd: Option<String>,
}

pub(super) struct Step {
    /// An index into the request's paths, and so into its places.
    pub file: usize,
    pub operation: Operation,
}

pub(super) enum Operation {
    Write(String),
    Append(String),
    Edit(Vec<Replacement>),
    Update(Vec<Chunk>),
    MoveTo(usize),
    Delete,
}

/// What becomes of one file, for those who know only of writes and replacements.
pub(crate) enum FileOperation<'a> {
    Write(&'a str),
    Append(&'a str),
    Replace(&'a Replacement),
    /// A patch's lines before and after. A file that is moved or deleted has none.
    Update {
        old: String,
        new: String,
    },
}

impl FileOperation<'_> {
    fn of_chunks(chunks: &[Chunk]) -> Self {
        let mut old = String::new();
        let mut new = String::new();
        for line in chunks.iter().flat_map(|chunk| &chunk.lines) {
            if let ChunkLine::Context(text) | ChunkLine::Removed(text) = line {
                old += &format!("{text}\n");
            }
            if let ChunkLine::Context(text) | ChunkLine::Added(text) = line {
                new += &format!("{text}\n");
            }
        }
        Self::Update { old, new }
    }
}

impl ChangeRequest {
    /// Each of its steps, with the path of the file as it was written.
    pub fn operations(&self) -> Vec<(&str, FileOperation<'_>)> {
        let mut operations = Vec::new();
        for Step { file, operation } in &self.steps {
            let path = self.paths[*file].as_str();
            match operation {
                Operation::Write(text) => operations.push((path, FileOperation::Write(text))),
                Operation::Append(text) => operations.push((path, FileOperation::Append(text))),
                Operation::Edit(edits) => {
                    operations.extend(edits.iter().map(|edit| (path, FileOperation::Replace(edit))))
                }
                Operation::Update(chunks) => operations.push((path, FileOperation::of_chunks(chunks))),
                Operation::MoveTo(target) => {
                    operations.push((path, FileOperation::of_chunks(&[])));
                    operations.push((&self.paths[*target], FileOperation::of_chunks(&[])));
                }
                Operation::Delete => operations.push((path, FileOperation::of_chunks(&[]))),
            }
        }
        operations
    }

    fn of_one_file(path: String, operation: Operation) -> Self {
        Self { paths: vec![path], steps: vec![Step { file: 0, operation }], is_patch: false, cwd: None }
    }

    pub fn of_write(Write { path, content, append }: Write) -> Self {
        let operation = if append == Some(true) { Operation::Append(content) } else { Operation::Write(content) };
        Self::of_one_file(path, operation)
    }

    pub fn of_edit(edit: Edit) -> Result<Self, String> {
        let mut replacements = edit.edits.unwrap_or_default();
        // Some models fill in every argument, with empty texts for those that they do not mean.
        let has_text = [&edit.old_str, &edit.new_str].into_iter().flatten().any(|text| !text.is_empty());
        if has_text || replacements.is_empty() {
            let old_str = edit.old_str.ok_or("bad arguments: give `old_str` and `new_str`, or `edits`")?;
            let new_str = edit.new_str.ok_or("bad arguments: `new_str` is missing; an empty one deletes the text")?;
            // Others give the same edit in both forms.
            if !replacements.iter().any(|listed| listed.old_str == old_str && listed.new_str == new_str) {
                replacements.insert(0, Replacement { old_str, new_str, replace_all: None });
            }
        }
        for replacement in &mut replacements {
            replacement.replace_all = replacement.replace_all.or(edit.replace_all);
        }
        Ok(Self::of_one_file(edit.path, Operation::Edit(replacements)))
    }

    pub fn of_patch(Patch { input, cwd }: Patch) -> Result<Self, String> {
        let mut request = Self { paths: Vec::new(), steps: Vec::new(), is_patch: true, cwd };
        for Section { path, kind } in patch::parse(&input)? {
            let file = request.index_of(&path)?;
            match kind {
                SectionKind::Add { text } => request.steps.push(Step { file, operation: Operation::Write(text) }),
                SectionKind::Delete => request.steps.push(Step { file, operation: Operation::Delete }),
                SectionKind::Update { chunks, move_to } => {
                    let target = request.index_of(&move_to.unwrap_or(path))?;
                    if !chunks.is_empty() || target == file {
                        request.steps.push(Step { file, operation: Operation::Update(chunks) });
                    }
                    if target != file {
                        request.steps.push(Step { file, operation: Operation::MoveTo(target) });
                    }
                }
            }
        }
        Ok(request)
    }

    /// The index of a patch's path, which is added if it is new.
    fn index_of(&mut self, written: &str) -> Result<usize, String> {
        let path = Path::new(self.cwd.as_deref().unwrap_or_default()).join(written);
        let from_here = Path::new(".").join(&path);
        if let Some(index) = self.paths.iter().position(|known| Path::new(".").join(known) == from_here) {
            return Ok(index);
        }
        if self.paths.len() == MAX_FILES {
            return Err(format!("a patch may name {MAX_FILES} files; split it"));
        }
        self.paths.push(path.display().to_string());
        Ok(self.paths.len() - 1)
    }

    /// Where each of its paths leads.
    pub fn places(&self, workspace: &Workspace) -> Result<Vec<ResolvedPath>, String> {
        if let Some(cwd) = &self.cwd {
            let folder = workspace.resolve(cwd, FileAccess::Write)?;
            if folder.inside && !folder.path.is_dir() {
                return Err(format!("cannot apply the patch in {cwd}: there is no such folder"));
            }
        }
        let mut places: Vec<ResolvedPath> = Vec::new();
        let mut inodes = Vec::new();
        for written in &self.paths {
            let place = workspace.resolve(written, FileAccess::Write)?;
            let inode = place.path.metadata().ok().map(|file| (file.dev(), file.ino()));
            let is_same =
                |other: &usize| places[*other].path == place.path || (inode.is_some() && inodes[*other] == inode);
            if let Some(other) = (0..places.len()).find(is_same) {
                return Err(format!("{} and {written} are one file; use only one of these names", self.paths[other]));
            }
            places.push(place);
            inodes.push(inode);
        }
        // Every path is followed to its end, so the file behind the link would go.
        for step in self.steps.iter().filter(|step| step.removes_its_file()) {
            let written = &self.paths[step.file];
            if workspace.is_link(written) {
                return Err(format!("{written} is a link; use the shell to move or remove it"));
            }
        }
        Ok(places)
    }

    /// For each place, whether a preview may hold its text. The journal keeps a preview, so it gets nothing of a
    /// credential or of a file outside, nor of a file that a move joins with one of those.
    pub(super) fn shown_places(&self, places: &[ResolvedPath]) -> Vec<bool> {
        let mut is_shown: Vec<_> = places.iter().map(ResolvedPath::is_open).collect();
        while let Some((from, to)) = self.moves().find(|(from, to)| is_shown[*from] != is_shown[*to]) {
            is_shown[from] = false;
            is_shown[to] = false;
        }
        is_shown
    }

    fn moves(&self) -> impl Iterator<Item = (usize, usize)> {
        self.steps.iter().filter_map(|step| match step.operation {
            Operation::MoveTo(target) => Some((step.file, target)),
            Operation::Write(_)
            | Operation::Append(_)
            | Operation::Edit(_)
            | Operation::Update(_)
            | Operation::Delete => None,
        })
    }

    /// The places whose text it gives another name, which is as good as reading them.
    pub fn moved_places(&self, places: &[ResolvedPath]) -> Vec<ResolvedPath> {
        self.moves().map(|(from, _)| places[from].clone()).collect()
    }

    /// For a patch, the tools that would otherwise do its work.
    pub fn counterparts(&self) -> Vec<&'static str> {
        let mut tools = Vec::new();
        let is_update = |step: &Step| matches!(step.operation, Operation::Update(_));
        if self.is_patch && self.steps.iter().any(is_update) {
            tools.push(EDIT_FILE);
        }
        if self.is_patch && !self.steps.iter().all(is_update) {
            tools.push(WRITE_FILE);
        }
        tools
    }

    pub fn title(&self, workspace: &Workspace, places: &[ResolvedPath]) -> String {
        let last = &self.steps[self.steps.len() - 1];
        let name = workspace.shown(&places[last.file]);
        match &last.operation {
            Operation::MoveTo(to) if places.len() == 2 => format!("Move {name} to {}", workspace.shown(&places[*to])),
            Operation::MoveTo(_) => format!("Change {}", counted(places.len(), "file")),
            _ if places.len() > 1 => format!("Change {}", counted(places.len(), "file")),
            Operation::Edit(_) | Operation::Update(_) => format!("Edit {name}"),
            Operation::Append(_) => format!("Append to {name}"),
            Operation::Write(_) if places[0].path.exists() => format!("Overwrite {name}"),
            Operation::Write(_) => format!("Create {name}"),
            Operation::Delete => format!("Delete {name}"),
        }
    }
}

impl Step {
    fn removes_its_file(&self) -> bool {
        matches!(self.operation, Operation::Delete | Operation::MoveTo(_))
    }

    /// Whether it drops all of a file that has text on disk.
    pub fn drops_text(&self, places: &[ResolvedPath]) -> bool {
        let dropped = match self.operation {
            Operation::Write(_) | Operation::Delete => self.file,
            Operation::MoveTo(target) => target,
            Operation::Append(_) | Operation::Edit(_) | Operation::Update(_) => return false,
        };
        places[dropped].path.metadata().is_ok_and(|file| file.len() > 0)
    }

    /// The pieces of text that it puts into its file.
    pub fn new_texts(&self) -> Vec<&str> {
        match &self.operation {
            Operation::Write(text) | Operation::Append(text) => vec![text],
            Operation::Edit(replacements) => replacements.iter().map(|edit| edit.new_str.as_str()).collect(),
            Operation::Update(chunks) => {
                chunks.iter().flat_map(|chunk| &chunk.lines).filter_map(ChunkLine::added).collect()
            }
            Operation::MoveTo(_) | Operation::Delete => Vec::new(),
        }
    }
}
