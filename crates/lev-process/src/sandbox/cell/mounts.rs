//! Works out a cell's mounts as arguments for bubblewrap, and makes the files that they need.
//!
//! `/` is read-only, and `/tmp`, `/run` and `/dev` are the cell's own. Landlock lets a command read all that is under
//! those three, so what is shown there of the system's is mounted piece by piece, with the hidden paths left out.
//!
//! Invariant: no mount point is reached through a link that a command has made.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt};
use std::path::{Path, PathBuf};

use super::{
    Cache, CellEntry, CellSpec, PRIVATE_ROOTS, PrivateFolder, Protections, TMP, caches, private_tmp, stand_ins,
    top_entry,
};
use crate::links;
use crate::sandbox::bounds::{Bounds, ReadRight};
use crate::sandbox::{ABI_UNIX_SOCKETS, Confinement, kernel};
use crate::supervisor::{KEEP, SUBCOMMAND};

/// Where the caches that are no overlays lie in a cell.
const EMPTY_CACHES: &str = "/run/lev/caches";
/// The keeper's standard output is lev's own binary.
const KEEPER_PROGRAM: &str = "/proc/self/fd/1";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Overlays {
    Wanted,
    Off,
}

/// How to start a cell, and how to enter it once its keeper is known.
pub(super) struct MountPlan {
    pub args: Vec<PathBuf>,
    pub entry: CellEntry,
}

/// One mount: bubblewrap's words for it, of which the last is its place in the cell.
struct Mount {
    words: Vec<PathBuf>,
    target: PathBuf,
}

struct Planner<'a> {
    spec: &'a CellSpec,
    bounds: Bounds,
    mounts: Vec<Mount>,
    /// The empty file systems that stand for a folder of the system's. They become read-only once they are filled.
    masks: BTreeSet<PathBuf>,
    entry: CellEntry,
}

impl MountPlan {
    /// It blocks on the disk.
    pub fn prepare(spec: &CellSpec, protections: &Protections, overlays: Overlays) -> Result<Self, String> {
        let entry = CellEntry {
            // Root in a user namespace would lose its way into other users' folders.
            has_user_namespace: !kernel::may_make_namespaces(),
            has_own_network: !spec.confinement.network,
            stand_ins: spec.folder.join("stand-ins"),
            ..CellEntry::default()
        };
        let bounds = spec.confinement.bounds()?;
        let hides_sockets = spec.confinement.abi()? < ABI_UNIX_SOCKETS;
        let mut planner = Planner { spec, bounds, mounts: Vec::new(), masks: BTreeSet::new(), entry };
        planner
            .plan(protections, overlays, hides_sockets)
            .map_err(|error| format!("cannot prepare the sandbox in {}: {error}", spec.folder.display()))?;
        Ok(planner.finish())
    }
}

impl Planner<'_> {
    fn confinement(&self) -> &Confinement {
        &self.spec.confinement
    }

    fn mount(&mut self, option: &str, source: &Path, target: &Path) {
        self.mounts.push(Mount { words: vec![option.into(), source.into()], target: target.into() });
    }

    fn mask(&mut self, folder: &Path) {
        if self.masks.insert(folder.to_owned()) {
            self.mounts.push(Mount { words: vec!["--tmpfs".into()], target: folder.into() });
        }
    }

    fn mount_private(&mut self, source: &Path, target: &Path) -> io::Result<()> {
        fs::create_dir_all(source)?;
        self.mount("--bind", source, target);
        self.entry.private_folders.push(source.to_owned());
        Ok(())
    }

    /// Of two mounts at one place, the later covers the earlier.
    fn plan(&mut self, protections: &Protections, overlays: Overlays, hides_sockets: bool) -> io::Result<()> {
        DirBuilder::new().mode(0o700).recursive(true).create(&self.spec.folder)?;
        self.mounts.push(Mount { words: vec!["--dev".into()], target: "/dev".into() });
        self.mask(Path::new("/run"));
        if !self.confinement().shares_tmp() {
            let tmp = private_tmp(&self.spec.folder);
            fs::create_dir_all(&tmp)?;
            self.mount("--bind", &tmp, Path::new(TMP));
            self.entry.tmp = Some(tmp);
        }
        self.mask_hidden_folders(hides_sockets);
        self.show_what_is_needed(&protections.visible)?;
        self.add_caches(overlays)?;
        for path in self.bounds.writable.clone() {
            let option = if path.starts_with("/dev") { "--dev-bind-try" } else { "--bind-try" };
            self.mount(option, &path, &path);
        }
        self.protect(protections)?;
        self.add_stand_ins()?;
        for socket in &self.spec.sockets {
            if self.bounds.may_read(&socket.path) && socket.path.exists() {
                self.mount("--ro-bind", Path::new("/dev/null"), &socket.path);
            }
        }
        Ok(())
    }

    /// Landlock hides what is in these folders, but an older kernel's does not keep a command from the sockets there.
    fn mask_hidden_folders(&mut self, hides_sockets: bool) {
        if !hides_sockets {
            return;
        }
        for folder in self.bounds.hidden.clone() {
            if folder.is_dir() && !self.is_covered(&folder) {
                self.mask(&folder);
            }
        }
    }

    /// Whether the path lies where the cell does not show the system's files by itself.
    fn is_covered(&self, path: &Path) -> bool {
        let is_in_own_tmp = path.starts_with(TMP) && !self.confinement().shares_tmp();
        is_in_own_tmp || path.starts_with("/dev") || self.masks.iter().any(|mask| path.starts_with(mask))
    }

    /// Mounts what may be read and would be covered: the readable paths, and the parts of `/tmp` and `/run` that hold
    /// the run's own paths.
    fn show_what_is_needed(&mut self, also_visible: &[PathBuf]) -> io::Result<()> {
        let confinement = self.confinement();
        let caches = self.spec.caches.iter().map(|cache| &cache.path);
        let named = [&confinement.home].into_iter().chain(&confinement.visible).chain(also_visible).chain(caches);
        let real = named.filter_map(|path| links::resolve(Path::new("/"), path)).collect::<Vec<_>>();
        let needed = real.iter().chain(&self.bounds.writable).chain(&self.bounds.readable);
        let mut entries = BTreeSet::from_iter(confinement.shown_entries());
        entries.extend(needed.filter_map(|path| top_entry(path)).map(Path::to_owned));
        entries.retain(|entry| self.is_covered(entry) && entry.symlink_metadata().is_ok());

        for entry in entries.iter().filter(|entry| entry.starts_with(TMP)) {
            let name = entry.file_name().unwrap_or_default();
            clear_mount_point(&private_tmp(&self.spec.folder).join(name), entry)?;
            if entry.is_dir() && !entry.is_symlink() && self.bounds.hidden.iter().any(|path| path.starts_with(entry)) {
                self.mask(entry);
            }
        }

        let mut roots = Vec::from_iter(entries);
        roots.extend_from_slice(&self.bounds.readable);
        if self.confinement().network {
            roots.extend(links::resolve(Path::new("/"), Path::new("/etc/resolv.conf")));
        }
        let mut shown = BTreeSet::<PathBuf>::new();
        for (path, right) in self.bounds.read_rights_below(roots, &[]) {
            let is_private_root = PRIVATE_ROOTS.map(Path::new).contains(&&*path);
            if right == ReadRight::Everything && self.is_covered(&path) && !is_private_root {
                shown.insert(path);
            }
        }
        for path in &shown {
            let is_shown_already = path.ancestors().skip(1).any(|folder| shown.contains(folder));
            if !is_shown_already {
                self.show(path);
            }
        }
        Ok(())
    }

    fn show(&mut self, path: &Path) {
        let Ok(file) = path.symlink_metadata() else { return };
        if let Ok(target) = path.read_link() {
            self.mount("--symlink", &target, path);
        } else if !file.file_type().is_socket() {
            self.mount("--ro-bind-try", path, path);
        }
    }

    fn add_caches(&mut self, overlays: Overlays) -> io::Result<()> {
        let empty_caches = self.spec.folder.join("caches");
        self.mount_private(&empty_caches, Path::new(EMPTY_CACHES))?;
        for cache in &self.spec.caches {
            let Some(path) = links::resolve(Path::new("/"), &cache.path) else { continue };
            // The user has seen to this one, or it is part of the project.
            let is_writable = |root: &PathBuf| path.starts_with(root) || root.starts_with(&path);
            if self.bounds.may_write(&path) || self.bounds.writable[1..].iter().any(is_writable) {
                continue;
            }
            if self.entry.overlays.iter().any(|other| path.starts_with(other)) {
                continue;
            }

            let holds_the_run = self.bounds.writable[0].starts_with(&path) || self.spec.folder.starts_with(&path);
            let is_taken = self.entry.overlays.iter().any(|other| other.starts_with(&path));
            let can_overlay = path.is_dir() && self.bounds.may_read(&path) && !holds_the_run && !is_taken;
            if overlays == Overlays::Wanted && can_overlay {
                self.add_overlay(cache, path)?;
            } else if let Some(variable) = &cache.variable {
                cache.create_empty(&empty_caches.join(&cache.name))?;
                self.entry.cache_variables.insert(variable.clone(), format!("{EMPTY_CACHES}/{}", cache.name));
            }
        }
        Ok(())
    }

    fn add_overlay(&mut self, cache: &Cache, path: PathBuf) -> io::Result<()> {
        let layers = self.spec.folder.join("layers").join(&cache.name);
        let [whiteouts, upper, work] = ["whiteouts", "upper", "work"].map(|name| layers.join(name));
        fs::create_dir_all(&upper)?;
        fs::create_dir_all(&work)?;
        caches::write_whiteouts(&whiteouts, &path, &self.bounds.hidden)?;

        // What the overlay covers needs no mount of its own.
        self.mounts.retain(|mount| !mount.target.starts_with(&path));
        self.masks.retain(|mask| !mask.starts_with(&path));
        let source = PathBuf::from("--overlay-src");
        let words = vec![source.clone(), path.clone(), source, whiteouts, "--overlay".into(), upper, work];
        self.mounts.push(Mount { words, target: path.clone() });
        self.entry.overlays.push(path);
        Ok(())
    }

    fn protect(&mut self, protections: &Protections) -> io::Result<()> {
        for PrivateFolder { source, target } in &protections.private {
            self.pin_folders_above(target);
            self.mount_private(source, target)?;
        }
        for path in protections.read_only.iter().filter(|path| path.exists()) {
            let holder = protections.private.iter().find(|private| path.parent() == Some(&private.target));
            if let Some(holder) = holder {
                clear_mount_point(&holder.source.join(path.file_name().unwrap_or_default()), path)?;
                self.mount("--ro-bind", path, path);
                continue;
            }
            let is_in_another = protections.read_only.iter().any(|other| other != path && path.starts_with(other));
            if self.bounds.may_write(path) && !self.bounds.writable.contains(path) && !is_in_another {
                self.pin_folders_above(path);
                self.mount("--ro-bind", path, path);
            }
        }
        Ok(())
    }

    /// A mount moves along when a folder above it is renamed, which would free its path. A mount point stays put.
    fn pin_folders_above(&mut self, path: &Path) {
        for folder in path.ancestors().skip(1) {
            let is_mounted = self.mounts.iter().any(|mount| mount.target == folder);
            if self.bounds.may_write(folder) && !is_mounted {
                self.mount("--bind", folder, folder);
            }
        }
    }

    fn add_stand_ins(&mut self) -> io::Result<()> {
        fs::create_dir_all(&self.entry.stand_ins)?;
        for (number, name) in stand_ins::FILES.iter().enumerate() {
            let Some(real) = links::resolve(Path::new("/"), &self.confinement().home.join(name)) else { continue };
            let is_whited_out = self.entry.overlays.iter().any(|cache| real.starts_with(cache));
            if real.is_file() && !self.bounds.may_read(&real) && !is_whited_out {
                let stand_in = self.entry.stand_ins.join(number.to_string());
                fs::write(&stand_in, stand_ins::text_for(name, &real))?;
                self.mount("--ro-bind", &stand_in, &real);
            }
        }
        Ok(())
    }

    fn finish(mut self) -> MountPlan {
        let mut options = vec!["--die-with-parent", "--unshare-ipc", "--cap-drop", "ALL", "--chdir", "/"];
        if self.entry.has_user_namespace {
            options.push("--unshare-user");
        }
        if self.entry.has_own_network {
            options.push("--unshare-net");
        }
        options.extend(["--ro-bind", "/", "/"]);
        let mut args: Vec<PathBuf> = options.into_iter().map(PathBuf::from).collect();

        // A folder is mounted before what lies in it.
        self.mounts.sort_by(|one, other| one.target.cmp(&other.target));
        for Mount { words, target } in self.mounts {
            args.extend(words);
            args.push(target);
        }
        for mask in self.masks.into_iter().filter(|mask| !self.bounds.may_write(mask)) {
            args.extend(["--remount-ro".into(), mask]);
        }
        args.extend(["--", KEEPER_PROGRAM, SUBCOMMAND, KEEP].map(PathBuf::from));
        MountPlan { args, entry: self.entry }
    }
}

/// Removes what a command may have left at `point`, unless that can be the mount point for `source`.
fn clear_mount_point(point: &Path, source: &Path) -> io::Result<()> {
    let Ok(found) = point.symlink_metadata() else { return Ok(()) };
    let wanted = source.symlink_metadata()?;
    if (found.is_dir() && wanted.is_dir()) || (found.is_file() && wanted.is_file()) {
        return Ok(());
    }
    if found.is_dir() { fs::remove_dir_all(point) } else { fs::remove_file(point) }
}
