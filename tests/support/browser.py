"""Headless Chromium, and a page of ours as its user meets it."""

import json
import os
import shutil
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.by import By

from harness import wait_until


def start_chromium(profile):
    programs = [shutil.which(name) for name in ("chromium", "chromedriver")]
    assert all(programs), "chromium and chromedriver must be on PATH: run ./dev deps test"
    options = webdriver.ChromeOptions()
    options.binary_location = programs[0]
    for flag in ("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
                 "--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--window-size=1366,900",
                 f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    driver = webdriver.Chrome(service=Service(programs[1]), options=options)
    driver.get("about:blank")
    return driver


class Page:
    def __init__(self, driver, path):
        self.driver, self.url = driver, Path(path).resolve().as_uri()
        for log in ("browser", "performance"):
            driver.get_log(log)
        driver.execute_cdp_cmd("Performance.disable", {})
        driver.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
        driver.get(self.url)
        # On a busy machine, get() can return before the page has loaded.
        wait_until(lambda: driver.execute_script("return [location.href, document.readyState]")
                   == [self.url, "complete"])

    def busy_seconds(self):
        """The processor time that the page has taken, which other work on the machine does not lengthen."""
        metrics = self.driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    def check_quiet(self):
        """Nothing was written to the console, and nothing was asked for but the page."""
        assert self.driver.get_log("browser") == []
        events = [json.loads(entry["message"])["message"] for entry in self.driver.get_log("performance")]
        urls = {event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"}
        assert urls - {"data:,"} == {self.url}

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def each(self, selector, expression="node.textContent"):
        return self.driver.execute_script(
            f"return [...document.querySelectorAll(arguments[0])].map(node => {expression})", selector)

    def text(self, selector):
        return "\n".join(self.each(selector))

    def actions(self, element=None):
        if element:
            self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        return ActionChains(self.driver, duration=0)

    def click(self, selector):
        element = self.find(selector)
        self.actions(element).click(element).perform()

    def hover(self, selector):
        element = self.find(selector)
        self.actions(element).move_to_element(element).perform()

    def press(self, *keys):
        self.actions().send_keys(*keys).perform()

    def drag(self, start, end):
        """Drags across the timeline, between two fractions of its width. Returns the range as options."""
        chart = self.find("#timeline")
        left, right = (round((fraction - 0.5) * (chart.size["width"] - 4)) for fraction in (start, end))
        self.actions(chart).move_to_element(chart).move_by_offset(left, 0).click_and_hold() \
            .move_by_offset(right - left, 0).release().perform()
        return self.range_options()

    def range_options(self):
        title = self.find("#range").get_attribute("title")
        return title[title.index("--since"):].split()

    def totals(self):
        return dict(self.each(".total", "[node.dataset.metric, Number(node.dataset.value)]"))

    def rows(self, selector="tr.site"):
        """Each row's name, or else its text, and its figures."""
        return self.each(selector, """[(node.querySelector(".name") || node.firstChild).textContent, Object.fromEntries(
            [...node.querySelectorAll("[data-metric]")].map(cell => [cell.dataset.metric, +cell.dataset.value]))]""")

    def cells(self, selector=".cell"):
        return [tuple(cell) for cell in self.each(selector, "[node.dataset.name, Number(node.dataset.value)]")]
