"""A real browser, used as a person uses it."""

import sys
import time
from contextlib import contextmanager
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.support import missing, program

AXE = Path(sys.prefix, "axe/node_modules/axe-core/axe.min.js")
DESKTOP, PHONE = (1280, 800), (360, 740)


@contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for argument in "--headless=new", "--no-sandbox", "--disable-dev-shm-usage", "--disable-gpu", "--hide-scrollbars":
        options.add_argument(argument)
    options.add_argument("--mute-audio")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        browser = Browser(driver)
        browser.resize(*DESKTOP)
        yield browser


class Browser:
    def __init__(self, driver):
        self.driver = driver
        self.open, self.script = driver.get, driver.execute_script

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def each(self, selector, expression):
        """The value of a JavaScript expression of `e`, for each element that matches."""
        return self.script(f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})", selector)

    def texts(self, selector):
        return self.each(selector, r"e.textContent.replace(/\s+/g, ' ').trim()")

    def text(self, selector="main"):
        return " ".join(self.texts(selector))

    def press(self, *keys):
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def double_click(self, selector, as_taps=False):
        """Two clicks on one spot, whatever has come to lie there by the second. Taps are not counted as a pair.

        They are dated 0.15 s apart, however long a busy machine takes to deliver them.
        """
        self.script("arguments[0].scrollIntoView({block: 'center'})", self.find(selector))
        (box,), now = self.each(selector, "e.getBoundingClientRect()"), time.time()
        spot = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2, "button": "left"}
        for count, moment in (1, now), (1 if as_taps else 2, now + 0.15):
            time.sleep(max(0, moment - time.time()))
            for kind in "mousePressed", "mouseReleased":
                event = spot | {"type": kind, "clickCount": count, "timestamp": moment}
                self.driver.execute_cdp_cmd("Input.dispatchMouseEvent", event)

    def errors(self):
        """What the page has logged since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def serious_barriers(self):
        """What axe-core rates serious or critical on the page as it stands."""
        if not self.script("return 'axe' in window"):
            self.script(AXE.read_text() if AXE.exists() else missing("axe-core is not installed: run make setup"))
        found = self.driver.execute_async_script(
            "axe.run({resultTypes: ['violations'], preload: false}).then(results => arguments[0](results.violations))"
        )
        serious = [fault for fault in found if fault["impact"] in ("serious", "critical")]
        return [
            f"{fault['id']}: {fault['nodes'][0]['html']} {fault['nodes'][0]['failureSummary']}" for fault in serious
        ]
