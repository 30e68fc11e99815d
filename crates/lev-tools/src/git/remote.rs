//! Git across machines: where a checkout's commit can be fetched, a machine's clone, and fetching and pushing.
//! Everything here blocks on git.
//!
//! Invariant: the git that reaches a remote, with the user's credentials, reads no repository's config or hooks. It has
//! a scratch git folder, and shares only the objects.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use lev_protocol::text::excerpt;
use lev_protocol::{Env, Error, ErrorCode};

use super::Git;
use super::worktree::Checkout;

const SHA1_DIGITS: usize = 40;
pub(super) const SHA256_DIGITS: usize = 64;
/// The `GIT_` variables with which a user tells git how to sign in.
const SIGN_IN_VARIABLES: [&str; 5] = ["GIT_SSH", "GIT_SSH_COMMAND", "GIT_ASKPASS", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH"];
/// What is fetched must outlast a power cut.
const TRANSFER_CONFIG: &str = "'core.fsync=objects'";
const STALL_TIME: Duration = Duration::from_secs(5 * 60);

/// Fails unless this is a commit's whole id, which can be neither a flag nor an expression.
pub fn check_commit(commit: &str) -> Result<(), Error> {
    let has_length = [SHA1_DIGITS, SHA256_DIGITS].contains(&commit.len());
    if has_length && commit.chars().all(|c| c.is_ascii_hexdigit()) {
        return Ok(());
    }
    let error = Error::new(ErrorCode::BadArgument, format!("`{}` is not the id of a commit", excerpt(commit, 80)));
    Err(error.with_hint("`git rev-parse HEAD` prints a whole one"))
}

/// A checkout's `HEAD`, and the remote that has it.
pub struct PushedHead {
    pub root: PathBuf,
    /// The path from the root to the workdir.
    pub subfolder: PathBuf,
    pub url: String,
    pub commit: String,
    pub branch: Option<String>,
    pub has_changes: bool,
}

impl PushedHead {
    /// It goes by what was last pushed or fetched, and asks no remote.
    pub fn of(workdir: &Path, env: &Env) -> Result<Self, Error> {
        let refused = |why: String| Error::new(ErrorCode::BadArgument, why);
        let checkout = Checkout::of(workdir, env).map_err(|why| {
            refused(format!("a fleet's run starts from a commit, and {} has none: {why}", workdir.display()))
                .with_hint("start it in a git repository, or add --no-repo to have it work in an empty folder")
        })?;
        let Checkout { root, subfolder, head: commit, branch, has_changes, .. } = checkout;
        let git = Git::plain(&root, env).inert();

        let remotes = git.text(&["remote"]).map_err(refused)?;
        let upstream = branch.as_ref().and_then(|name| git.text(&["config", &format!("branch.{name}.remote")]).ok());
        let mut remotes: Vec<_> = remotes.lines().collect();
        remotes.sort_by_key(|remote| (Some(*remote) != upstream.as_deref(), *remote != "origin"));
        let Some(first) = remotes.first() else {
            let error = refused(format!("{} has no remote, so no other machine can get its commit", root.display()));
            return Err(error.with_hint("add one with `git remote add origin URL`, and push to it"));
        };
        let has_commit = |remote: &&&str| {
            let refs = format!("refs/remotes/{remote}/");
            git.text(&["for-each-ref", "--count=1", "--contains", &commit, &refs]).is_ok_and(|found| !found.is_empty())
        };
        let Some(remote) = remotes.iter().find(has_commit) else {
            let error = refused(format!("commit {commit:.10} is not pushed, so no other machine can get it"));
            let mut hint = format!("push it first, as with `git push {first} HEAD`");
            let tracked = git.text(&["config", "--get-all", &format!("remote.{first}.fetch")]).unwrap_or_default();
            if !tracked.contains('*') {
                hint = format!(
                    "this clone tracks only some branches; run `git remote set-branches {first} '*'`, and {hint}"
                );
            }
            return Err(error.with_hint(hint));
        };

        let url = git.text(&["config", &format!("remote.{remote}.url")]).map_err(refused)?;
        let url = portable_url(&url, &root);
        Ok(Self { root, subfolder: subfolder.into(), url, commit, branch, has_changes })
    }
}

/// The URL without the user's own password or token, and with a relative path made absolute.
pub fn portable_url(url: &str, root: &Path) -> String {
    if let Some((scheme, rest)) = url.split_once("://") {
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        return match authority.rsplit_once('@') {
            Some((_, host)) if scheme.starts_with("http") => format!("{scheme}://{host}{path}"),
            _ => url.to_owned(),
        };
    }
    let names_a_host = url.split('/').next().is_some_and(|first| first.contains(':'));
    if names_a_host || url.starts_with('/') {
        return url.to_owned();
    }
    let path = root.join(url);
    path.canonicalize().unwrap_or(path).display().to_string()
}

/// A repository on this machine, and the URL that it fetches from and pushes to.
#[derive(Clone)]
pub struct Remote {
    pub repository: PathBuf,
    pub url: String,
    pub env: Env,
}

impl Remote {
    fn git(&self) -> Git<'_> {
        Git::plain(&self.repository, &self.env).inert()
    }

    /// Makes the repository if there is none, and fetches a commit. This and the next two are for a clone of lev's own,
    /// which no one else may be changing. Its own folder stays empty.
    pub fn create_and_fetch(&self, commit: &str) -> Result<(), String> {
        std::fs::create_dir_all(&self.repository)
            .map_err(|error| format!("cannot create {}: {error}", self.repository.display()))?;
        // A git that was killed leaves these behind.
        for lock in ["HEAD.lock", "config.lock"] {
            let _ = std::fs::remove_file(self.repository.join(".git").join(lock));
        }
        let format = if commit.len() == SHA256_DIGITS { "--object-format=sha256" } else { "--object-format=sha1" };
        Git::plain(&self.repository, &self.env).bytes(&["init", "--quiet", "--template=", format])?;
        self.fetch(commit)?;
        // The next fetch then brings only what is new.
        self.git().bytes(&["update-ref", "--no-deref", "HEAD", commit]).map(drop)
    }

    /// Checks a commit out in `folder`, in place of whatever is there.
    pub fn check_out(&self, commit: &str, folder: &Path) -> Result<(), String> {
        self.remove_checkout(folder);
        let place = folder.to_str().ok_or("the path of lev's home is not UTF-8")?;
        // Twice, for one whose making was cut short, and which git still holds locked.
        self.git()
            .bytes(&["worktree", "add", "--quiet", "--force", "--force", "--detach", "--", place, commit])
            .map(drop)
    }

    pub fn remove_checkout(&self, folder: &Path) {
        if folder.exists() {
            lev_process::sandbox::remove_tree(folder);
            let _ = self.git().bytes(&["worktree", "prune"]);
        }
    }

    /// Whether the repository has a commit, with all its files and history.
    pub fn has(&self, commit: &str) -> bool {
        self.git().bytes(&["rev-list", "--quiet", "--objects", commit, "--not", "--all", "--"]).is_ok()
    }

    /// Whether a commit that the repository has lacks a file or folder, which is named from the root.
    pub fn lacks_path(&self, commit: &str, path: &str) -> bool {
        self.has(commit) && self.git().bytes(&["cat-file", "-e", &format!("{commit}:{path}")]).is_err()
    }

    /// Fetches a commit, unless the repository has it.
    pub fn fetch(&self, commit: &str) -> Result<(), String> {
        if self.has(commit) {
            return Ok(());
        }
        let fetch =
            ["fetch", "--progress", "--no-tags", "--no-auto-gc", "--no-write-fetch-head", "--", &self.url, commit];
        self.transfer(commit, &fetch).map_err(|why| format!("cannot fetch {commit:.10} from {}: {why}", self.url))
    }

    /// Moves the remote's branch forward to a commit. It is never forced.
    pub fn push(&self, commit: &str, branch: &str) -> Result<(), String> {
        let refspec = format!("{commit}:refs/heads/{branch}");
        let push = ["push", "--progress", "--no-verify", "--no-signed", "--no-follow-tags", "--", &self.url, &refspec];
        self.transfer(commit, &push).map_err(|why| format!("cannot push {branch} to {}: {why}", self.url))
    }

    fn transfer(&self, commit: &str, arguments: &[&str]) -> Result<(), String> {
        let own = Git::plain(&self.repository, &self.env);
        let common_dir = self.repository.join(own.text(&["rev-parse", "--git-common-dir"])?);
        let head = own.text(&["rev-parse", "--verify", "--quiet", "HEAD"]).ok();
        let scratch = scratch_git_folder(&common_dir, head.as_deref(), commit.len() == SHA256_DIGITS)
            .map_err(|error| format!("cannot make a temporary folder: {error}"))?;

        let mut git = Git::plain(scratch.path(), &self.env)
            .with("GIT_DIR", scratch.path())
            .with("GIT_OBJECT_DIRECTORY", common_dir.join("objects"))
            .with("GIT_CONFIG_PARAMETERS", TRANSFER_CONFIG)
            .with("GIT_ALLOW_PROTOCOL", "file:git:http:https:ssh")
            .with("GIT_TERMINAL_PROMPT", "0");
        for name in SIGN_IN_VARIABLES {
            if let Some(value) = self.env.get(name) {
                git = git.with(name, value);
            }
        }
        let log = scratch.path().join("log");
        let is_done = run_while_it_moves(git.command(arguments), &log).map_err(|error| format!("git: {error}"))?;
        if is_done {
            return Ok(());
        }
        // The cause is often in the remote's own lines, and not in git's last one.
        let said = std::fs::read(&log).unwrap_or_default();
        let said = String::from_utf8_lossy(&said);
        let is_progress = |line: &&str| line.contains('\r') || line.ends_with("done.") || line.contains("(delta ");
        let words = said.split('\n').filter(|line| !is_progress(line)).flat_map(str::split_whitespace);
        Err(excerpt(&words.collect::<Vec<_>>().join(" "), 400))
    }
}

/// Returns whether git has succeeded. It is ended when it has told of no progress in `log` for [`STALL_TIME`].
fn run_while_it_moves(mut git: Command, log: &Path) -> std::io::Result<bool> {
    let mut child = git.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(log)?).spawn()?;
    let mut pause = Duration::from_millis(1);
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status.success());
        }
        let silence = log.metadata().and_then(|log| log.modified()).ok().and_then(|at| at.elapsed().ok());
        if silence.is_some_and(|silence| silence > STALL_TIME) {
            child.kill()?;
            child.wait()?;
            return Err(std::io::Error::other("the transfer has stood still for five minutes"));
        }
        std::thread::sleep(pause);
        pause = (pause * 5 / 4).min(Duration::from_millis(100));
    }
}

/// A bare git folder with no objects of its own. `head` is a commit that need not be fetched again.
fn scratch_git_folder(common_dir: &Path, head: Option<&str>, is_sha256: bool) -> std::io::Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    let path = folder.path();
    std::fs::create_dir_all(path.join("refs/heads"))?;
    std::fs::write(path.join("HEAD"), "ref: refs/heads/known\n")?;
    if let Some(head) = head {
        std::fs::write(path.join("refs/heads/known"), head)?;
    }
    let mut config = "[core]\nbare = true\nhooksPath = /dev/null\n".to_owned();
    if is_sha256 {
        config += "repositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256\n";
    }
    std::fs::write(path.join("config"), config)?;
    if common_dir.join("shallow").exists() {
        std::fs::copy(common_dir.join("shallow"), path.join("shallow"))?;
    }
    Ok(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_travels_without_the_users_token() {
        for (given, portable) in [
            ("https://me:t0k@n@example.com/a@b.git", "https://example.com/a@b.git"),
            ("ssh://git@example.com/app.git", "ssh://git@example.com/app.git"),
            ("git@example.com:team/app.git", "git@example.com:team/app.git"),
            ("remote.git", "/nowhere/remote.git"),
        ] {
            assert_eq!(portable_url(given, Path::new("/nowhere")), portable);
        }
    }
}
