"""Debian's chromium. Every test fails if a page wrote to the console or asked for anything but a local page."""

import json
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select


class Browser(webdriver.Chrome):
    def open(self, path, fragment=""):
        self.get("about:blank")
        self.get(Path(path).absolute().as_uri() + fragment)

    def one(self, selector):
        return self.find_element(By.CSS_SELECTOR, selector)

    def all(self, selector):
        return self.find_elements(By.CSS_SELECTOR, selector)

    def follow(self, text):
        self.press(self.find_element(By.LINK_TEXT, text))

    def press(self, element):
        self.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()

    def choose(self, name, value):
        menu = Select(self.one(f"#{name}"))
        menu.select_by_index([each.get_property("value") for each in menu.options].index(str(value)))

    def offered(self):
        return self.execute_script("return [...document.querySelectorAll('#episode option')].map(o => +o.value)")

    def table(self, title):
        rows = self.find_elements(By.XPATH, f"//h3[.='{title}']/..//tbody/tr")
        return [[cell.text for cell in row.find_elements(By.TAG_NAME, "td")] for row in rows]

    def value(self, name):
        return int(self.one(f"#{name}").get_property("value"))

    def screen(self, width=1100, media="", scheme="light"):
        metrics = {"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media, "features": features})


@pytest.fixture(scope="session")
def chromium():
    options = webdriver.ChromeOptions()
    for flag in ("headless=new", "no-sandbox", "disable-dev-shm-usage", "host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with Browser(options=options, service=webdriver.ChromeService("/usr/bin/chromedriver")) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    chromium.get("about:blank")
    chromium.screen()
    chromium.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})
    chromium.get_log("performance")
    yield chromium
    assert chromium.get_log("browser") == []
    events = [json.loads(each["message"])["message"] for each in chromium.get_log("performance")]
    asked = [each["params"]["request"]["url"] for each in events if each["method"] == "Network.requestWillBeSent"]
    assert asked and all(url == "data:," or (url.startswith("file:") and url.endswith(".html")) for url in asked)
