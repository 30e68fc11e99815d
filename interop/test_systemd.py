"""lev under a real systemd user manager, which has a cgroup, a home and a /run of its own. That takes root."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from sandbox import TIMEOUT, call, say, until

MANAGER = "/lib/systemd/systemd"
# The manager sees its cgroup as the root, and a system that was booted with systemd.
IN_NAMESPACES = f"""
set -e
mount -t cgroup2 none /sys/fs/cgroup
mount -t tmpfs none /run
mkdir -p /run/systemd/system
exec {MANAGER} --user
"""


def own_cgroup():
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    root = next((mount[1] for mount in mounts if mount[2] == "cgroup2"), "/nowhere")
    return Path(root + Path("/proc/self/cgroup").read_text().split("0::")[-1].strip())


@pytest.fixture
def manager(box):
    if not Path(MANAGER).exists() or os.geteuid() != 0 or not os.access(own_cgroup(), os.W_OK):
        pytest.skip("it needs systemd, root and a cgroup v2 that can be written")
    cgroup = own_cgroup() / f"lev-test-{os.getpid()}"
    cgroup.mkdir()
    runtime = box.home / "run"
    runtime.mkdir(mode=0o700)
    box.env["XDG_RUNTIME_DIR"] = str(runtime)
    enter = 'echo $$ > "$0/cgroup.procs" && exec unshare --mount --cgroup sh -c "$1"'
    process = subprocess.Popen(["sh", "-c", enter, cgroup, IN_NAMESPACES], env=box.env)
    try:
        until("the manager", lambda: systemctl(box, "is-active", "default.target") == "active")
        yield
    finally:
        process.terminate()
        process.wait(TIMEOUT)
        until("its processes to end", lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)


def systemctl(box, *arguments):
    return box.run("systemctl", "--user", *arguments).stdout.strip()


def daemon_pid(box):
    health = json.loads(box.lev("daemon", "status", "--json"))["health"]
    return health and health["pid"]


@pytest.mark.usefixtures("manager")
def test_a_daemon_outlasts_the_service_that_started_it(box):
    host = '"$0" daemon start && touch "$HOME/started" && sleep 600'
    box.run("systemd-run", "--user", "--unit=host", "--setenv=GC_SESSION_ID=gc-1", "sh", "-c", host, box.binary)
    until("the daemon", (box.home / "started").exists)
    pid = daemon_pid(box)
    systemctl(box, "stop", "host")
    assert systemctl(box, "is-active", "host") == "inactive"
    assert daemon_pid(box) == pid
    names = {variable.split("=")[0] for variable in Path(f"/proc/{pid}/environ").read_text().split("\0")}
    assert names <= {"HOME", "LANG", "LEV_HOME", ""}


@pytest.mark.usefixtures("manager")
def test_the_service_comes_back_however_often_it_is_killed(box):
    box.lev("daemon", "install")
    killed = set()
    for _ in range(7):
        pid = until("a new daemon", lambda: (pid := daemon_pid(box)) not in killed and pid)
        killed.add(pid)
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    until("the last restart", lambda: daemon_pid(box) not in {None, *killed})
    until("the manager to know it", lambda: "lev.service runs it" in box.lev("daemon", "status"))


def start_command(box):
    """Has the service run a command that ends once there is a file `go`. Returns the command's folder in /proc."""
    box.lev("daemon", "install")
    box.script(call("shell", command="echo $$ >> pids; until test -e go; do sleep 0.05; done; echo real"), say("Done."))
    box.lev("run", "--yolo", "-m", f"replay/{box.recording}", "-t", "Wait.")
    pids = box.project / "pids"
    return Path("/proc", until("the command", lambda: pids.exists() and pids.read_text().strip()))


@pytest.mark.usefixtures("manager")
def test_a_command_goes_on_through_a_restart_of_the_service(box):
    command = start_command(box)
    pid = daemon_pid(box)
    systemctl(box, "restart", "lev")
    assert daemon_pid(box) not in {None, pid}
    box.lev("daemon", "restart")
    (box.project / "go").touch()
    [result] = until("the result", box.results)
    assert (result["status"], result["text"].strip()) == ("completed", "exit status 0\nreal")
    assert (box.project / "pids").read_text().split() == [command.name]


@pytest.mark.usefixtures("manager")
def test_lev_daemon_stop_ends_the_commands_of_the_service(box):
    command = start_command(box)
    box.lev("daemon", "stop")
    assert not command.exists()


@pytest.mark.usefixtures("manager")
def test_a_service_that_cannot_start_is_named_and_holds_nothing_up(box):
    sockets = box.home / "sockets"
    sockets.mkdir()
    box.lev("daemon", "install", "--socket", str(sockets / "control"))
    box.lev("daemon", "stop")
    sockets.rename(box.home / "moved")
    systemctl(box, "start", "lev")
    until("the failure", lambda: "lev.service has failed (exit-code)" in box.lev("daemon", "status"))
    assert "started outside lev.service" in box.run(box.binary, "daemon", "start").stderr


@pytest.mark.usefixtures("manager")
def test_the_console_runs_as_a_service_and_a_failed_change_leaves_it_running(box):
    def console_answers():
        link = box.run(box.binary, "web", "link").stdout.strip()
        return "Sign in to lev" in box.run("curl", "-s", link).stdout

    assert "the console is at http://127.0.0.1:" in box.lev("daemon", "install", "--web", "--", "--port", "0")
    assert console_answers()
    pid = systemctl(box, "show", "--value", "--property=MainPID", "lev-web")
    os.kill(int(pid), signal.SIGKILL)
    until("a new console", console_answers)

    failed = box.run(box.binary, "daemon", "install", "--web", "--", "--behind-proxy")
    assert "public_url" in failed.stderr
    assert console_answers()

    box.lev("daemon", "uninstall", "--web")
    assert not console_answers()
    assert systemctl(box, "is-active", "lev") == "active"
    box.lev("daemon", "install", "--web", "--", "--port", "0")
    box.lev("daemon", "uninstall")
    assert not list((box.home / ".config").rglob("*.service"))
