"""Real Chromium, as the system installed it, driven by Playwright."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)


class Reader:
    """Someone who has opened a page of `gpuledger view`, with no network."""

    def __init__(self, browser, file, scheme="light"):
        self.page = browser.new_page(viewport={"width": 1280, "height": 900}, color_scheme=scheme, offline=True)
        self.troubles = []
        self.page.on("pageerror", lambda error: self.troubles.append(error.stack))
        self.page.on("console", lambda said: said.type == "error" and self.troubles.append(said.text))
        self.page.on(
            "request", lambda asked: asked.url.partition("#")[0] != file.as_uri() and self.troubles.append(asked.url)
        )
        self.page.goto(file.as_uri())
        self.wait()

    def wait(self):
        self.page.wait_for_selector("main[aria-busy=false]", state="attached")

    def click(self, text, within="main"):
        self.control(text, within).click()
        self.wait()

    def control(self, text, within="main"):
        button, link = (
            self.page.locator(within).get_by_role(role, name=text, exact=True) for role in ("button", "link")
        )
        return button.or_(link).first

    def press(self, text, within="main"):
        """With the keyboard. Gives the text of what has the focus then."""
        self.control(text, within).press("Enter")
        self.wait()
        return self.page.evaluate("document.activeElement === document.body ? null : document.activeElement.innerText")

    def visit(self, address):
        """As someone else does who was sent it."""
        self.page.goto("about:blank")
        self.page.goto(address)
        self.wait()

    def back(self):
        self.page.go_back()
        self.wait()

    def marks(self, chart=0):
        """What is marked on a timeline: the name of the lane, and the start and the length in ms."""
        read = "chart => [chart.data.find(trace => trace.name === 'marked'), chart.layout.yaxis]"
        trace, axis = self.page.locator(".plot").nth(chart).evaluate(read)
        names = dict(zip(axis["tickvals"], axis["ticktext"], strict=True))
        found = zip(trace["y"][::3], trace["x"][::3], trace["x"][1::3], strict=True) if trace else ()
        return [(names[max(at for at in names if at <= y)], a * 1e3, (b - a) * 1e3) for y, a, b in found]

    def ranges(self):
        """Of each chart's time axis, in ms."""
        ranges = self.page.locator(".plot").evaluate_all("charts => charts.map(chart => chart.layout.xaxis.range)")
        return [[round(end * 1e3, 3) for end in own] for own in ranges]

    def open_tab(self, name):
        self.click(name, "nav")

    def tabs(self):
        return self.page.locator("nav button").all_inner_texts()

    def text(self, selector="main"):
        return self.page.locator(selector).first.inner_text().replace("\u00a0", " ")

    def labels(self):
        """What the first chart has written in it."""
        return [
            text.replace("\u00a0", " ")
            for text in self.page.locator(".plot").first.locator("css=text").all_text_contents()
        ]

    def column(self, position=1):
        """Of the last table."""
        cells = self.page.locator("table").last.locator(f"td:nth-child({position})").all_inner_texts()
        return [text.replace("\u00a0", " ").lstrip("▸▾\n") for text in cells]
