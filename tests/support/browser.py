"""Chromium and Firefox for the tests of the page, started so that they make no traffic of their own."""

import os
import time
from contextlib import contextmanager, suppress

from selenium import webdriver
from selenium.common import WebDriverException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

PROGRAMS = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr", "geckodriver")}
WIDTH, HEIGHT = 1280, 720

_CHROMIUM_QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]
_FIREFOX_OFF = [
    *("app.update.enabled", "app.normandy.enabled", "extensions.update.enabled", "extensions.getAddons.cache.enabled"),
    *("network.captive-portal-service.enabled", "network.connectivity-service.enabled", "network.http.http3.enable"),
    *("datareporting.policy.dataSubmissionEnabled", "datareporting.healthreport.uploadEnabled"),
    *("browser.safebrowsing.malware.enabled", "browser.safebrowsing.phishing.enabled"),
    *("browser.newtabpage.enabled", "browser.region.update.enabled", "browser.search.update"),
    *("dom.push.connection.enabled", "media.gmp-manager.updateEnabled", "identity.fxaccounts.enabled"),
]
_FIREFOX_QUIET = dict.fromkeys(_FIREFOX_OFF, False) | {
    "network.dns.disabled": True,  # the tests name 127.0.0.1 by its number
    "browser.region.network.url": "",
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}


def start_browser(name, find, downloads):
    """A headless browser whose page is WIDTH by HEIGHT. `find` takes a program's name, and returns its path."""
    browser, driver = map(find, PROGRAMS[name])
    assert browser and driver, f"install {' and '.join(PROGRAMS[name])}"  # or Selenium would download them
    if name == "chromium":
        options = webdriver.ChromeOptions()
        as_root = hasattr(os, "geteuid") and os.geteuid() == 0
        for flag in ["--headless", *_CHROMIUM_QUIET, *(["--no-sandbox"] if as_root else [])]:
            options.add_argument(flag)
        options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
        options.binary_location = browser
        started = webdriver.Chrome(options, webdriver.ChromeService(driver))
    else:
        options = webdriver.FirefoxOptions()
        options.add_argument("--headless")
        saving = {"browser.download.folderList": 2, "browser.download.dir": str(downloads)}
        saving["browser.download.alwaysOpenPanel"] = False
        as_for_users = {"security.fileuri.strict_origin_policy": True}  # geckodriver would switch it off
        for preference, value in (_FIREFOX_QUIET | saving | as_for_users).items():
            options.set_preference(preference, value)
        options.binary_location = browser
        service = webdriver.FirefoxService(driver, env=os.environ | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"})
        started = webdriver.Firefox(options, service)
    frame_width, frame_height = started.execute_script("return [outerWidth - innerWidth, outerHeight - innerHeight]")
    started.set_window_size(WIDTH + frame_width, HEIGHT + frame_height)
    return started


def until(read, expected=True, seconds=30):
    """Waits until `read()` gives `expected`. With True, any true value will do, and it is returned."""
    deadline, found = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        with suppress(WebDriverException, OSError):
            found = read()
            if found if expected is True else found == expected:
                return found
        time.sleep(0.03)
    raise AssertionError(f"waited for {expected!r}, and last saw {found!r}")


class Page:
    """The report page in a browser. Elements are named by CSS selectors, and buttons by their text or label."""

    def __init__(self, driver, downloads):
        self.driver, self.downloads = driver, downloads
        self.run = driver.execute_script

    def open(self, address):
        self.driver.get("about:blank")
        self.driver.get(address)
        self._watch_errors()

    def reload(self):
        self.driver.refresh()
        self._watch_errors()

    def _watch_errors(self):
        """An error of the page's script is written into the page, where `errors` finds it."""
        self.run("""
            const keep = (event) => (document.body.dataset.errors = event.message ?? String(event.reason));
            addEventListener("error", keep);
            addEventListener("unhandledrejection", keep);
        """)

    def errors(self):
        return self.run("return document.body.dataset.errors ?? null")

    def forget_all(self):
        """As if another browser opened the page next."""
        self.run("""
            localStorage.clear();
            for (const cookie of document.cookie.split("; ")) document.cookie = `${cookie}; path=/; max-age=0`;
        """)

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def one(self, selector):
        return until(lambda: self.all(selector))[0]

    def texts(self, selector):
        return [" ".join(text.split()) for text in self._of_each(selector, "node.innerText")]

    def _of_each(self, selector, expression):
        script = f"return [...document.querySelectorAll(arguments[0])].map((node) => {expression})"
        return self.run(script, selector) or []  # Firefox answers null while it leaves a page

    def text(self, selector):
        return " ".join(self.texts(selector))

    def button(self, label, within="body"):
        script = """
            const [label, within] = arguments;
            const named = (node) => node.ariaLabel === label || node.textContent === label;
            return [...document.querySelectorAll(`${within} button`)].find((node) => named(node) && node.offsetWidth);
        """
        return until(lambda: self.run(script, label, within))

    def click(self, target, *, twice=False):
        node = self.one(target) if isinstance(target, str) else target
        self.run("arguments[0].scrollIntoView({block: 'nearest'})", node)
        mouse = ActionChains(self.driver, duration=0)
        (mouse.double_click(node) if twice else mouse.click(node)).perform()

    def press(self, *keys):
        """A name in capitals, such as "ENTER", is that key. Any other text is typed."""
        ActionChains(self.driver).send_keys(
            *(getattr(Keys, key) if key in dir(Keys) else key for key in keys)
        ).perform()

    def choose(self, selector, value):
        Select(self.one(selector)).select_by_value(value)

    def answer(self, text):
        """Types into the dialog that asks a question, and confirms."""
        field = self.one("#question[open] input")
        field.clear()
        field.send_keys(text, Keys.ENTER)
        until(lambda: not self.all("#question[open]"))

    def become(self, reviewer):
        if not self.all("#question[open]"):
            self.click("#reviewer")
        self.answer(reviewer)
        until(lambda: self.text("#reviewer"), reviewer)

    def export(self, path):
        """Clicks "Export decisions", and moves the downloaded file to `path`."""
        self.click("#export")
        saved = self.downloads / "decisions.csv"
        until(lambda: saved.stat().st_size and len(list(self.downloads.iterdir())) == 1)
        path.write_bytes(saved.read_bytes())
        saved.unlink()
        return path

    def card_ids(self):
        return self._of_each(".card", "node.dataset.id")

    def stamps(self):
        """The stamp on each card, with "" for none."""
        return self._of_each(".card", "node.querySelector('.stamp')?.innerText ?? ''")

    def focused(self):
        return self.run("return document.activeElement.id")

    def write_note(self, text):
        """Clicks into the note, and types at its end. The focus stays there."""
        self.click("#note")
        self.press("END", text)

    def wait_until_saved(self):
        until(lambda: self.run("return localStorage['qa-node:decisions']"), "[]")

    @contextmanager
    def second_tab(self):
        """Gives the handles of the present tab and of a new one, which is then the current one."""
        first = self.driver.current_window_handle
        self.driver.switch_to.new_window("tab")
        second = self.driver.current_window_handle
        try:
            yield first, second
        finally:
            self.driver.switch_to.window(second)
            self.driver.close()
            self.driver.switch_to.window(first)
