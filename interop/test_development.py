"""Real pip, npm, cargo and git take a project through `--sandbox --worktree`, as an ordinary user, with no approval."""

import json
import sys
import tempfile
import time
from pathlib import Path

import pytest

import registries
from developer import SECRET, Developer, install_tools
from sandbox import call, say, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")

# A real home does not lie in /tmp, of which the sandbox has its own.
TEMPORARY = "/var/tmp"
# Clients reach the first without a proxy, so lev passes a listed port on. For the second they use lev's proxy.
DIRECT = "127.0.0.1"
PROXIED = "127.0.0.2"

# Each project's server answers with its dependency's greeting, and says that it has.
CALL_SERVER = "curl --silent --show-error --fail --retry 20 --retry-delay 1 --retry-connrefused http://localhost:8000/"

DESCRIBE_CHECKOUT = "git status --porcelain; git for-each-ref; cksum .git/HEAD .git/config .git/hooks/*"

PYTHON_PROJECT = {
    ".gitignore": ".venv\n__pycache__\n",
    ".lev/config.toml": '[worktree]\nsetup = "python3 -m venv .venv"\n',
    "app.py": """
from http.server import BaseHTTPRequestHandler, HTTPServer

from greeting import greet


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(greet().encode())
        print("served", flush=True)


def listen(port):
    return HTTPServer(("localhost", port), Handler)


if __name__ == "__main__":
    listen(8000).serve_forever()
""",
    "test_app.py": """
import multiprocessing, threading, unittest, urllib.request

import app


class Test(unittest.TestCase):
    def test_greeting(self):
        with app.listen(0) as server:
            threading.Thread(target=server.handle_request).start()
            self.assertEqual(urllib.request.urlopen(f"http://localhost:{server.server_port}").read(), b"hello")

    def test_shared_memory_and_unix_sockets(self):
        with multiprocessing.get_context("forkserver").Pool(1) as pool:
            self.assertEqual(pool.map(abs, [-1]), [1])
""",
}

NODE_PROJECT = {
    ".gitignore": "node_modules\n",
    "package.json": json.dumps({"name": "app", "scripts": {"test": "node --test", "start": "node app.js"}}),
    "app.js": """
const { greet } = require("greeting");

exports.server = require("node:http").createServer((_, response) => {
  response.end(greet());
  console.log("served");
});
if (require.main === module) exports.server.listen(8000, "localhost");
""",
    "app.test.js": """
const { server } = require("./app.js");

require("node:test")("greeting", async (test) => {
  await new Promise((resolve) => server.listen(0, "localhost", resolve));
  test.after(() => server.close());
  const response = await fetch(`http://localhost:${server.address().port}`);
  require("node:assert").equal(await response.text(), "hello");
});
""",
}

RUST_PROJECT = {
    ".gitignore": "target\n",
    "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/main.rs": r"""
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

fn serve(listener: TcpListener) {
    for mut client in listener.incoming().flatten() {
        BufReader::new(&client).lines().map(Result::unwrap).find(String::is_empty);
        write!(client, "HTTP/1.0 200 OK\r\n\r\n{}", greeting::greet()).unwrap();
        println!("served");
    }
}

fn main() {
    serve(TcpListener::bind("localhost:8000").unwrap());
}

#[test]
fn greeting() {
    let listener = TcpListener::bind("localhost:0").unwrap();
    let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    std::thread::spawn(|| serve(listener));
    client.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    assert!(std::io::read_to_string(client).unwrap().ends_with("hello"));
}
""",
}


@pytest.fixture(scope="module")
def tools():
    with tempfile.TemporaryDirectory(prefix="lev-tools-", dir=TEMPORARY) as folder:
        yield Path(folder), install_tools(Path(folder))


@pytest.fixture
def user(tools):
    with tempfile.TemporaryDirectory(prefix="lev user ", dir=TEMPORARY) as root:
        user = Developer(Path(root).resolve(), *tools)
        # Without it, lev would fall back to a sandbox in which nothing can listen.
        trial = user.run("sh", "-c", "bwrap --unshare-user --unshare-net --ro-bind / / true")
        assert trial.returncode == 0, f"these tests need a bubblewrap that works for any user: {trial.stderr}"
        yield user
        user.lev("daemon", "stop")
        until("the daemon to end", lambda: not user.processes(), 10)


def create_project(user, files):
    user.write(user.project, files)
    user.shell("git init --quiet && git add --all && git commit --quiet --message Start")


def shell(command):
    return call("shell", command=command)


def work_unattended(user, replies, *flags):
    """Plays the replies in a confined worktree. Returns the run's branch, and the text of each call's result."""
    user.script(*replies, say("Done."))
    home = user.home_files()
    checkout = user.shell(DESCRIBE_CHECKOUT)
    start = ["run", "--sandbox", "--worktree", "--json", "--model", f"replay/{user.recording}", "--task", "Work."]
    branch = "lev/" + json.loads(user.lev(*start, *flags))["run_id"]

    def outcome():
        time.sleep(0.2)  # Each look starts a process.
        events = map(json.loads, user.lev("events", "--no-follow").splitlines())
        return next((event for event in events if event["type"] in ("completed", "interaction_opened")), None)

    ending = until("the run to end", outcome)
    assert (ending["type"], ending.get("status")) == ("completed", "complete"), json.dumps(ending)
    results = user.results()
    for result in results:
        assert (result["status"], result.get("exit_code", 0)) == ("completed", 0), result["text"]
    assert len(results) == len(replies)

    until("all but the daemon to end", lambda: user.processes() == [f"{user.binary} daemon --detached"], 10)
    assert user.home_files() == home
    assert [line for line in user.shell(DESCRIBE_CHECKOUT).split("\n") if branch not in line] == checkout.split("\n")
    return branch, [result["text"] for result in results]


def develop(user, *flags, install, test, start):
    """Installs, tests, serves and commits. Returns the tests' output, and the files that the commit has changed."""
    server = 3  # A job has the number of the call that started it.
    replies = [
        shell(install),
        shell(test),
        call("shell", command=start, background=True),
        shell(CALL_SERVER),
        call("read_job", job=server, until="served", wait_secs=10),
        call("stop_job", job=server),
        shell("git add --all && git commit --message 'Add a dependency'"),
        shell("cat ~/.npmrc ~/.pypirc ~/.cargo/credentials.toml || true"),
    ]
    branch, (_, tested, _, answer, log, _, _, logins) = work_unattended(user, replies, *flags)
    assert "hello" in answer
    assert "served" in log
    assert SECRET not in logins
    assert user.shell(f"git log --format=%s main..{branch}") == "Add a dependency"
    return tested, user.shell(f"git diff --name-only main {branch}").split()


def test_a_python_project(user):
    with registries.serve(PROXIED) as registry:
        wheel = registry.publish_wheel("greeting")
        settings = f"[global]\nindex-url = {registry.url}/simple\ntrusted-host = {registry.host}\n"
        user.write(user.home, {".config/pip/pip.conf": settings})
        create_project(user, PYTHON_PROJECT)
        user.lev("trust")

        tested, changed = develop(
            user,
            "--allow-host",
            registry.host,
            # The project's set-up command has made the environment.
            install="source .venv/bin/activate && pip install greeting && pip freeze >requirements.txt"
            " && test -d ~/.cache/pip/http* && du ~/.cache",
            test=".venv/bin/python -m unittest",
            start=".venv/bin/python app.py",
        )
    assert "Ran 2 tests" in tested
    assert changed == ["requirements.txt"]
    assert wheel in registry.downloads


def test_a_node_project(user):
    with registries.serve(DIRECT) as registry:
        package = registry.publish_npm_package("greeting")
        registry.publish_npm_package("older")
        # The hidden file is all that names the registry.
        user.write(user.home, {".npmrc": f"registry={registry.url}\n//{registry.host}/:_authToken={SECRET}\n"})
        user.shell("npm cache add older")
        registry.logins.clear()
        create_project(user, NODE_PROJECT)

        tested, changed = develop(
            user,
            "--allow-host",
            registry.host,
            install="npm install --offline older && npm install greeting",
            test="npm test",
            start="npm start",
        )
    assert "pass 1" in tested
    assert changed == ["package-lock.json", "package.json"]
    assert package in registry.downloads
    assert not registry.logins


def test_a_rust_project(user):
    with registries.serve(PROXIED) as registry:
        crate = registry.publish_crate("greeting")
        registry.publish_crate("older")
        settings = {
            ".cargo/config.toml": '[source.crates-io]\nreplace-with = "local"\n'
            f'[registries.local]\nindex = "sparse+{registry.url}/index/"\n',
            ".lev/config.toml": f'[sandbox]\nallow_hosts = ["{registry.host}"]\n',
        }
        user.write(user.home, settings)
        user.write(user.project, RUST_PROJECT)
        user.shell("cargo add older && cargo fetch")
        create_project(user, {})

        tested, changed = develop(
            user,
            install="cargo fetch --offline && cargo add greeting && cargo fetch",
            test="cargo test",
            start="cargo run",
        )
    assert "1 passed" in tested
    assert changed == ["Cargo.lock", "Cargo.toml"]
    assert crate in registry.downloads


def test_everyday_git_in_a_subfolder_beside_a_submodule(user):
    create_project(user, {"app/file": "start\n", ".gitignore": ".env\n", ".worktreeinclude": ".env\n", "app/.env": "x"})
    user.shell("""
        git clone . ../library
        git -c protocol.file.allow=always submodule add ../library && git commit --message Library
        git config --global submodule.recurse true
        git switch --create theirs && echo theirs >app/file && git commit --all --message Theirs && git switch main
        git remote add origin ../library && git fetch && git remote set-head origin main
    """)
    user.write(user.project, {".git/hooks/pre-commit": "#!/bin/sh\necho checked by the user\n"})
    # As `pre-commit install` does.
    install_hook = "python3 -c \"open(input(), 'a').write('echo and by the run')\""
    lines = [
        "test -f .env && test -f ../library/app/file && git symbolic-ref refs/remotes/origin/HEAD",
        "echo draft >file && git stash && git stash pop && git restore :/ && git reset --hard",
        f"git rev-parse --git-path hooks/pre-commit | {install_hook}",
        "echo ours >file && git commit --all --message Ours",
        "! git rebase theirs && echo both >file && git add file && git rebase --continue",
        "python3 -c 'import pty; pty.spawn(\"tty\")'",
    ]
    branch, (*_, committed, _, terminal) = work_unattended(user, list(map(shell, lines)), "--workdir", "app")

    assert "checked by the user\nand by the run" in committed
    assert "/dev/pts/" in terminal
    assert user.shell(f"git log --format=%s main..{branch}").split() == ["Ours", "Theirs"]
    assert user.shell(f"git show {branch}:app/file") == "both"


@pytest.mark.parametrize("hooks", [".husky", ".husky/_"])
def test_an_install_can_write_what_husky_generates(user, hooks):
    generate = "fs.mkdirSync('.husky/_', {recursive: true}); fs.writeFileSync('.husky/_/husky.sh', 'new')"
    files = {
        "package.json": json.dumps({"scripts": {"prepare": f'node -e "{generate}"'}}),
        ".husky/pre-commit": "#!/bin/sh\n",
        ".husky/_/husky.sh": "old",
        ".gitignore": ".husky/_\n",
        ".worktreeinclude": "husky.sh\n",
    }
    create_project(user, files)
    user.shell(f"git config core.hooksPath {hooks}")
    with registries.serve(PROXIED) as registry:
        # It is not allowed, so there would be a request if npm looked for a newer npm.
        user.write(user.home, {".npmrc": f"registry={registry.url}\n"})
        work_unattended(user, [shell("grep old .husky/_/husky.sh && npm run prepare && grep new .husky/_/husky.sh")])

    # The user's own git would run this.
    assert user.shell("cat ~/.lev/worktrees/*/.husky/_/husky.sh") == "old"
