"""Signing in and out, and installing the console."""

import json
import subprocess

import pytest
from console import SIZES, button
from playwright.sync_api import expect

from sandbox import until

pytestmark = pytest.mark.parametrize("size", ["phone"])


def test_a_link_signs_in_once_and_a_revoked_device_is_put_out_at_once(page, browser, console):
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
    assert "token" not in page.url

    with browser.new_context() as other:
        stranger = other.new_page()
        stranger.goto(console.link)
        expect(stranger.get_by_role("alert")).to_contain_text("used up")
        stranger.goto(f"{console.url}/runs")
        stranger.get_by_label("Link").fill(console.box.lev("web", "link"))
        button(stranger, "Sign in").click()
        expect(stranger.get_by_role("heading", name="Inbox")).to_be_visible()

        page.goto("/devices")
        button(page.locator(".card", has_not_text="This one"), "Sign out").click()
        button(page.get_by_role("dialog"), "Sign out").click()
        expect(stranger.get_by_role("heading", name="Sign in to lev")).to_be_visible()

    [device] = json.loads(console.box.lev("web", "devices", "--json"))["devices"]
    console.box.lev("web", "revoke", device["id"])
    console.run("Not for that device", status="error")
    expect(page.get_by_role("heading", name="Sign in to lev")).to_be_visible()


def test_it_can_be_installed_and_says_so_when_the_console_is_away(page, console):
    page.evaluate("navigator.serviceWorker.ready")
    session = page.context.new_cdp_session(page)
    assert session.send("Page.getAppManifest")["errors"] == []
    reasons = [error["errorId"] for error in session.send("Page.getInstallabilityErrors")["installabilityErrors"]]
    assert set(reasons) <= {"in-incognito"}
    console.stop()
    page.reload()
    expect(page.get_by_role("heading", name="The console cannot be reached")).to_be_visible()
    console.start()
    page.get_by_role("link", name="Try again").click()
    expect(page.get_by_role("heading", name="Inbox")).to_be_visible()


def test_no_button_can_be_tapped_before_the_script_that_sends_it_has_come(page):
    network = page.context.new_cdp_session(page)
    network.send("Network.enable")
    network.send("Network.setCacheDisabled", {"cacheDisabled": True})
    slow = {"offline": False, "latency": 400, "downloadThroughput": -1, "uploadThroughput": -1}
    network.send("Network.emulateNetworkConditions", slow)
    page.goto("/devices", wait_until="commit")
    button(page, "Sign out").click()
    expect(button(page.get_by_role("dialog"), "Sign out")).to_be_visible()


def test_the_demo_needs_no_key_and_opens_the_browser(browser, box, size, tmp_path):
    opener = tmp_path / "browser"
    opener.write_text('#!/bin/sh\necho "$1" > "$0.page"\n')
    opener.chmod(0o755)
    (tmp_path / "browser.page").touch()
    env = box.env | {"BROWSER": str(opener), "TMPDIR": str(tmp_path)}
    demo = subprocess.Popen([box.binary, "demo", "--web"], env=env, stdout=subprocess.DEVNULL)
    try:
        with browser.new_context(**SIZES[size]) as context:
            page = context.new_page()
            page.goto(f"file://{until('the browser', (tmp_path / 'browser.page').read_text).strip()}")
            page.locator(".origin a").click()
            # Unlike a finger, the clicks below can reach a page that is not drawn yet.
            page.wait_for_url("**/runs/*")

            def approve_until_the_end():
                button(page, "Approve").evaluate_all("all => all.find(button => !button.ariaDisabled)?.click()")
                return page.get_by_text("Turn finished").is_visible()

            until("the turn to end", approve_until_the_end)
            page.get_by_role("link", name="Changes").click()
            expect(page.locator(".file .path")).to_have_text("greet.sh")
    finally:
        demo.kill()
        demo.wait()


def test_both_servers_speak_tls(browser, box, size):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    assert box.run(*make.split(), "-keyout", "key.pem", "-out", "cert.pem").returncode == 0
    flags = ["--port", "0", "--tls-cert", "cert.pem", "--tls-key", "key.pem"]
    web, serve = (
        subprocess.Popen([box.binary, name, *flags], env=box.env, cwd=box.project, stdout=subprocess.PIPE, text=True)
        for name in ("web", "serve")
    )
    try:
        address = serve.stdout.readline().split()[-1]
        assert address.startswith("https://")
        assert box.run("curl", "--fail", "--cacert", "cert.pem", f"{address}/health").returncode == 0
        web.stdout.readline()
        with browser.new_context(ignore_https_errors=True, **SIZES[size]) as context:
            page = context.new_page()
            page.goto(web.stdout.readline())
            expect(page.get_by_text("Nothing needs you")).to_be_visible()
            assert context.cookies()[0]["secure"]
    finally:
        for server in (web, serve):
            server.kill()
            server.communicate()
