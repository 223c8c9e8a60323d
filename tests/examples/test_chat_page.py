"""The support chat in headless Chromium, against its server in a process of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import trio
from selenium import webdriver
from selenium.common import StaleElementReferenceException, TimeoutException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from terzetto.bridge import Bridge
from tests.needs import missing

APP = Path(__file__).parents[2] / "examples" / "support_chat" / "app.py"
POLICY_START, POLICY_END = "You can send anything back", "cannot be returned."
FLAGS = [
    "--headless",
    "--window-size=1100,800",
    "--disable-dev-shm-usage",
    # These keep it on loopback.
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Site:
    """The server, behind a relay that keeps its address across restarts and can drop connections."""

    def __init__(self, folder):
        self._folder = folder
        self._connections = set()
        self.requests = b""

    def start(self):
        command = [sys.executable, APP, "--port", "0"]
        self.process = subprocess.Popen(command, cwd=self._folder, stdout=subprocess.PIPE, text=True)
        with self.process.stdout as printed:
            self._port = int(printed.readline().rpartition(":")[2])

    def kill(self):
        self.process.kill()
        self.process.wait()

    def drop_connections(self):
        for scope in self._connections:
            scope.cancel()

    async def listen(self, task_status):
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.url = f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}/"
        await trio.serve_listeners(self._relay, listeners, task_status=task_status)

    async def _relay(self, browser):
        async def pump(source, sink):
            async for data in source:
                self.requests += data if source is browser else b""
                await sink.send_all(data)
            nursery.cancel_scope.cancel()

        try:
            async with await trio.open_tcp_stream("127.0.0.1", self._port) as server:
                async with trio.open_nursery() as nursery:
                    self._connections.add(nursery.cancel_scope)
                    nursery.start_soon(pump, browser, server)
                    nursery.start_soon(pump, server, browser)
        except* (OSError, trio.BrokenResourceError):
            pass


class Page:
    def __init__(self, browser):
        self.browser = browser

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((it) => it.textContent)"
        return self.browser.execute_script(script, selector)

    @property
    def log(self):
        return self.texts("#log p")

    @property
    def status(self):
        return self.texts("#status")[0]

    def wait_for(self, condition):
        try:
            WebDriverWait(self.browser, 30, 0.02, [StaleElementReferenceException]).until(
                lambda _: condition()
            )
        except TimeoutException:
            pytest.fail(f"the page stayed at {self.texts('body')}")

    def wait_until_idle(self, messages, status="Ready"):
        self.wait_for(lambda: len(self.log) == messages and self.status == status)

    def say(self, text):
        self.browser.find_element(By.ID, "text").send_keys(text + "\n")

    def click(self, label):
        self.wait_for(lambda: not self.browser.find_element(By.XPATH, f"//button[.='{label}']").click())

    def begin_long_answer(self):
        self.say("How do returns work?")
        self.wait_for(lambda: POLICY_START in "".join(self.log))


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        missing("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    if os.geteuid() == 0:  # As in a container, where its sandbox does not start.
        options.add_argument("--no-sandbox")
    for flag in FLAGS:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield started


@pytest.fixture(scope="module")
def bridge():
    with Bridge() as opened:
        yield opened


@pytest.fixture(scope="module")
def site(bridge, tmp_path_factory):
    made = Site(tmp_path_factory.mktemp("chat"))
    bridge.call(bridge.nursery.start, made.listen)
    made.start()
    yield made
    made.kill()


@pytest.fixture
def page(browser, site):
    browser.delete_all_cookies()
    browser.get(site.url)
    opened = Page(browser)
    opened.wait_until_idle(0)
    yield opened
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


def test_html_from_the_model_stays_text_as_it_streams_and_when_it_is_loaded(page):
    html = '<img src=x onerror="document.title=1"><script>document.title=2</script><b>bold</b> &amp;'
    page.browser.execute_script("""
        window.tags = new Set();
        const log = document.getElementById("log");
        const note = () => log.querySelectorAll("*").forEach((it) => tags.add(it.tagName));
        new MutationObserver(note).observe(log, { childList: true, subtree: true });
    """)
    page.say(html)
    page.wait_until_idle(2)
    assert page.browser.execute_script("return [...tags]") == ["P"]
    page.browser.refresh()
    page.wait_until_idle(2)

    assert page.texts(".assistant")[0].startswith(f"You said: {html}\n")
    assert (page.texts("#log p *"), page.browser.title) == ([], "Support")


def test_subagents_show_as_a_tree(page):
    page.say("Where are A17 and B42?")
    page.wait_until_idle(2)

    assert page.texts("#tree > li > b") == ["support"]
    assert page.texts("#tree li li b") == ["tracker", "tracker"]
    assert page.texts("#tree li li .calls") == ["called look_up"] * 2
    assert page.texts("#tree .state") == ["complete"] * 3
    assert "teapot" in page.log[1]


def test_a_dropped_stream_goes_on_after_its_last_event(page, site, bridge):
    page.begin_long_answer()
    # The page draws the stored answer when the run ends, which would hide a fault in the streamed one.
    page.browser.execute_script("window.streamed = document.querySelector('.assistant')")
    site.requests = b""
    bridge.read(site.drop_connections)
    page.wait_for(lambda: page.status == "Reconnecting")
    page.wait_until_idle(2)

    assert b"last-event-id" in site.requests.lower()
    assert page.log[1].endswith(POLICY_END)
    assert page.browser.execute_script("return streamed.textContent") == page.log[1]


def test_a_message_sent_while_busy_is_answered_next_and_a_reload_rejoins_the_run(page):
    page.begin_long_answer()
    page.say("And A17?")
    page.wait_for(lambda: "And A17?" in page.log)
    assert not page.log[1].endswith(POLICY_END)
    page.browser.refresh()
    page.wait_until_idle(4)

    assert page.texts(".user") == ["How do returns work?", "And A17?"]
    assert page.log[1].count(POLICY_START) == page.log[1].count(POLICY_END) == 1
    assert "teapot" in page.log[3]


def test_stop_keeps_what_was_shown_and_the_chat_goes_on(page):
    page.begin_long_answer()
    page.click("Stop")
    page.wait_until_idle(2)
    assert page.texts("#tree .state") == ["cancelled"]
    page.say("Hello")
    page.wait_until_idle(4)

    assert page.log[1].startswith(POLICY_START)
    assert not page.log[1].endswith(POLICY_END)


def test_an_approval_survives_the_death_of_the_server(page, site):
    page.say("Refund A17")
    page.wait_until_idle(1, "Waiting for you")
    site.kill()
    page.click("Approve")
    page.wait_for(lambda: page.texts("#problem") == ["The server cannot be reached."])
    site.start()
    page.browser.refresh()
    page.wait_until_idle(1, "Waiting for you")
    assert page.texts(".question p") == ['Allow refund with order "A17"?']
    page.click("Approve")
    page.wait_until_idle(2)

    assert page.log[1].startswith("I have refunded order A17")
    assert page.texts(".question") == []


def test_a_declined_refund_is_not_made(page):
    page.say("Refund B42")
    page.wait_until_idle(1, "Waiting for you")
    page.click("Decline")
    page.wait_until_idle(2)

    assert (page.log[1], page.texts("#tree .calls")) == ("I could not do that.", [""])


def test_a_restart_in_mid_answer_keeps_the_text_and_the_page_recovers(page, site):
    page.begin_long_answer()
    site.process.terminate()
    assert site.process.wait() == 0
    site.start()
    page.wait_until_idle(2)
    page.say("Hello")
    page.wait_until_idle(4)

    assert page.log[1].startswith(POLICY_START)
