"""An ordinary user with real toolchains, a home that has been lived in, and a lev of their own."""

import os
import shutil
import stat
import subprocess
from contextlib import suppress
from pathlib import Path

from sandbox import NODE, TIMEOUT, Json, Sandbox

# Whom root runs everything as. It needs no account.
UNPRIVILEGED_ID = 61234
SECRET = "made-up-secret"
HOME_FILES = {
    ".gitconfig": "[user]\nname = Dev\nemail = dev@example.com\n[init]\ndefaultBranch = main\n",
    ".cache/pip/kept": "the user's",
    ".npm/kept": "the user's",
    ".cargo/registry/kept": "the user's",
    ".npmrc": f"//npm.example/:_authToken={SECRET}\n",
    ".cargo/credentials.toml": f'[registries.local]\ntoken = "{SECRET}"\n',
    ".pypirc": f"[pypi]\nusername = __token__\npassword = {SECRET}\n",
}


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """A hard link shares its mode with the original, so a file that others may not read is copied."""
    mode = os.stat(source).st_mode
    if mode & stat.S_IROTH:
        with suppress(OSError):
            os.link(source, target)
            return
    shutil.copyfile(source, target)
    os.chmod(target, 0o755 if mode & stat.S_IXUSR else 0o644)


def within_reach(prefix: Path, spare: Path) -> Path:
    """The folder of a toolchain's programs. One that is installed where only root may go is mirrored at `spare`."""
    if os.geteuid() != 0 or all(folder.stat().st_mode & stat.S_IXOTH for folder in [prefix, *prefix.parents]):
        return prefix / "bin"
    for part in ["bin", "lib"]:
        shutil.copytree(prefix / part, spare / part, symlinks=True, copy_function=link_or_copy)
    for folder, _, _ in os.walk(spare):
        os.chmod(folder, 0o755)
    return spare / "bin"


def install_tools(folder: Path) -> str:
    """Makes lev, Rust and Node usable by any user, and returns the `PATH` for them. Python is the system's."""
    folder.chmod(0o755)
    shutil.copyfile(os.environ["LEV_BIN"], folder / "lev")
    (folder / "lev").chmod(0o755)
    rust = Path(subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip())
    toolchains = [within_reach(rust, folder / "rust"), within_reach(Path(NODE).parents[1], folder / "node")]
    return ":".join(map(str, [*toolchains, "/usr/bin", "/bin", "/usr/local/bin"]))


class Developer(Sandbox):
    def __init__(self, root: Path, tools: Path, path: str) -> None:
        super().__init__(root)
        self.root = root
        self.binary = str(tools / "lev")
        self.env["PATH"] = path
        self.uid = os.geteuid() or UNPRIVILEGED_ID
        self.write(self.home, HOME_FILES)

    def write(self, folder: Path, files: dict[str, str]) -> None:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
            if text.startswith("#!"):
                (folder / name).chmod(0o755)
        self.hand_over()

    def script(self, *replies: Json) -> None:
        super().script(*replies)
        self.hand_over()

    def hand_over(self) -> None:
        """Gives the user the files that the test has written as root."""
        if os.geteuid() == 0:
            subprocess.run(["chown", "-R", f"{self.uid}:{self.uid}", self.root], check=True, timeout=TIMEOUT)

    def run(self, *command: str) -> subprocess.CompletedProcess[str]:
        if os.geteuid() != 0:
            return super().run(*command)
        return super().run("setpriv", f"--reuid={self.uid}", f"--regid={self.uid}", "--clear-groups", *command)

    def shell(self, line: str) -> str:
        """Runs a line in the user's checkout, outside lev."""
        done = self.run("sh", "-ec", line)
        assert done.returncode == 0, f"{line}: {done.stdout}{done.stderr}"
        return done.stdout.strip()

    def home_files(self) -> dict[str, bytes | None]:
        """All that is in the home, but for lev's own folder."""
        paths = (path for top in self.home.iterdir() if top.name != ".lev" for path in [top, *top.rglob("*")])
        return {str(path): path.read_bytes() if path.is_file() else None for path in paths}

    def processes(self) -> list[str]:
        """The command line of each process that runs this lev, or that has been given a path of this user's."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                line = (process / "cmdline").read_bytes()
                is_lev = (process / "exe").samefile(self.binary)
                if is_lev or bytes(self.root) in line + (process / "environ").read_bytes():
                    found.append(line.replace(b"\0", b" ").decode().strip())
        return found
