"""The report and the dashboard in Chromium. `watched_page` fails on any request beyond loopback."""

import os
import re
import socket
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect

from tests import sweeps
from tests.browser import PATIENCE, dashboard, watched_page
from tests.support import augtune
from tests.sweeps import AWKWARD, AWKWARD_ERROR, AWKWARD_POLICY

expect.set_options(timeout=PATIENCE * 1000)


def panel(page, title):
    return page.get_by_role("heading", name=title).first


def go_to(page, name, title):
    page.get_by_role("radiogroup").get_by_text(name, exact=True).click()
    expect(panel(page, title)).to_be_visible()


def choose(page, box, option):
    """A redraw can close the list, so this opens it until the choice is made."""
    item = page.get_by_role("option", name=option, exact=True)
    for _ in range(PATIENCE):
        expect(page.get_by_test_id("stApp")).to_have_attribute(
            "data-test-script-state", "notRunning"
        )
        page.get_by_role("combobox", name=box).click()
        with suppress(PlaywrightTimeout):
            return item.click(timeout=3000)
    raise AssertionError(f"{box} never offered {option}")


def test_the_report_opens_offline_and_text_stays_text(browser, records, tmp_path):
    folders = [records[name].folder for name in ("awkward", "cups", "empty")]
    augtune("report", *folders, "--html", file := tmp_path / "report.html")
    assert str(Path(str(folders[0])).parent) not in file.read_text()
    with watched_page(browser, offline=True) as page:
        page.goto(file.as_uri())
        figures = page.locator(".plotly-graph-div")
        expect(figures.filter(has=page.locator(".main-svg"))).to_have_count(figures.count())
        assert figures.count() > 20
        awkward = page.locator("#sweep-0")
        matrix = awkward.locator("section", has_text="Confusion matrix: <i>cam'era")
        expect(matrix.locator(".xtick text")).to_have_text(AWKWARD)
        expect(awkward.locator(".ytick", has_text=AWKWARD_POLICY)).to_have_count(2)
        assert set(awkward.locator("figcaption b").all_inner_texts()) <= set(AWKWARD)
        assert set(awkward.locator("img").evaluate_all("all => all.map(i => i.naturalWidth)")) == {
            128
        }
        expect(page.locator("#sweep-2")).to_contain_text("No trial has completed")


def test_the_dashboard_shows_every_page(browser, records):
    folders = records["awkward"].folder, records["cups"].folder
    with dashboard(*folders) as (address, _), watched_page(browser) as page:
        page.goto(address)
        main = page.get_by_test_id("stMain")
        expect(main).to_contain_text("searched: trial 4")
        expect(main.locator(".ytick", has_text=AWKWARD_POLICY)).to_have_count(2)

        go_to(page, "Mistakes", "Misclassified images: <i>cam'era")
        expect(main.locator(".xtick text")).to_have_text(AWKWARD)

        go_to(page, "Trials", "5 trials")
        failed = next(t for t in records["awkward"].rows("trials") if t["status"] == "failed")
        choose(page, "A trial's details", f"trial {failed['trial_id']}")
        expect(panel(page, f"Trial {failed['trial_id']}: failed")).to_be_visible()
        expect(main.locator("pre").first).to_have_text(f"{AWKWARD_ERROR}\nthe traceback")
        choose(page, "Status", "complete")
        page.keyboard.press("Escape")
        expect(panel(page, "4 trials")).to_be_visible()

        go_to(page, "Search", "Effect of each setting")
        choose(page, "Sweep", "cups")
        expect(panel(page, "Importance of each setting")).to_be_visible()
        go_to(page, "Splits", "Accuracy by group: S3")

        go_to(page, "Compare", "Where they differ")
        expect(main).to_contain_text("Their images differ")

        go_to(page, "SQL", "Query the results")
        for sql, answer in (
            ("DELETE FROM trials", "can only be read"),
            ("SELECT DISTINCT label FROM examples WHERE sweep = 'awkward' ORDER BY 1", "3 rows"),
        ):
            page.get_by_role("textbox", name="SQL").fill(sql)
            page.get_by_role("button", name="Run").click()
            expect(main).to_contain_text(answer)
        with page.expect_download() as download:
            page.get_by_role("button", name="Download CSV").click()
        assert download.value.path().read_text().split() == ["label", AWKWARD[0], "'=1+1", "a_b&c"]
        expect(page.get_by_test_id("stException")).to_have_count(0)


def test_the_dashboard_follows_a_sweep_and_keeps_to_loopback(browser, tmp_path):
    def run(**options):
        sweeps.awkward(tmp_path / "photos", tmp_path / "out", **options)

    run(events=1)
    (tmp_path / ".streamlit").mkdir()
    (tmp_path / ".streamlit/config.toml").write_text('[server]\naddress = "127.0.0.2"\n')
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        # Any request of the server's would arrive here.
        route = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        names = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
        options = {"cwd": tmp_path, "env": os.environ | dict.fromkeys(names, route)}
        with dashboard("out", **options) as (address, server), watched_page(browser) as page:
            page.goto(address)
            main = page.get_by_test_id("stMain")
            expect(main).to_contain_text("No trial has completed")
            run(events=8)
            expect(main).to_contain_text(re.compile(r"Best so far\s*trial \d"))
            run()
            expect(main).to_contain_text("Recommended policy")
            sockets = psutil.Process(server.pid).net_connections()
            assert {end.ip for s in sockets for end in (s.laddr, s.raddr) if end} == {"127.0.0.1"}
            assert handshake(address, "127.0.0.1", "127.0.0.1") == 101
            assert handshake(address, "127.0.0.1", "other.invalid") == 403
            assert handshake(address, "other.invalid", "other.invalid") == 403
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


def handshake(address, host, origin):
    """The status with which the dashboard answers a page from `origin` that knows it as `host`."""
    port = int(address.rpartition(":")[2])
    headers = {"Host": f"{host}:{port}", "Origin": f"http://{origin}:{port}"}
    headers |= {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    headers |= {"Sec-WebSocket-Key": "A" * 22 + "=="}
    with closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request("GET", "/_stcore/stream", headers=headers)
        return connection.getresponse().status


def test_a_port_in_use_is_named(records):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = augtune(
            "dashboard", records["empty"].folder, "--port", taken.getsockname()[1], expect=1
        )
    assert "Choose another --port" in done.stderr
