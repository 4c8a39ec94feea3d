"""Browser helpers, an HTTP client that signs in without a browser, and the extension that the tests install."""

import re

import httpx2
from playwright.sync_api import expect

from tests.harness import OPERATOR_KEY, create_unique_name

TIMEOUT_MS = 60_000
HOOKS = """
import { block, modify, type SwarmExtension } from "swarm-extension";
import { z } from "zod";
export const config = z.object({ word: z.string(), priority: z.number().default(90), forbid: z.boolean().optional() });
const extension: SwarmExtension<{ config: typeof config }> = (api) => {
  api.on("pre.task.create", ({ description }, { config }) => {
    if (!description.includes(config.word)) return;
    return config.forbid ? block(`No talk of ${config.word}.`) : modify({ priority: config.priority });
  });
};
export default extension;
"""


def install_extension(operator, name, hooks=HOOKS, **config):
    manifest = {"name": name, "description": "", "version": "1.0.0", "runtime": "api", "assets": {"hooks": "hooks.ts"}}
    bundle = {"manifest": manifest, "files": {"hooks.ts": hooks}, "config": config}
    return operator.request_json("POST", "/api/extensions/install", bundle)


def open_page(browser, base_url, **options):
    """Return a page that accepts confirmation dialogs, and records `confirmations` and `script_errors`."""

    def accept_dialog(dialog):
        (page.script_errors if dialog.type == "alert" else page.confirmations).append(dialog.message)
        dialog.accept()

    expect.set_options(timeout=TIMEOUT_MS)
    page = browser.new_page(base_url=base_url, viewport={"width": 900, "height": 600}, **options)
    page.set_default_timeout(TIMEOUT_MS)
    page.script_errors, page.confirmations = [], []
    page.on("pageerror", lambda error: page.script_errors.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and page.script_errors.append(line.text))
    page.on("dialog", accept_dialog)
    return page


def sign_in(page):
    page.goto("/sign-in")
    page.get_by_label("Operator key").fill(OPERATOR_KEY)
    click_button(page, "Sign in")
    expect(page.locator("#connection")).to_have_text("Live")
    return page


def click_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def replace_source(page, source):
    page.locator(".cm-content").click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.press("Backspace")
    page.keyboard.insert_text(source)


def save_script(client, source, scope="agent", name=None):
    """Save a script, and return its record."""
    name = name or create_unique_name("script")
    client.call_tool("script-upsert", name=name, scope=scope, source=source)
    return client.request_json("GET", f"/api/scripts/{name}?scope={scope}")["script"]


class DashboardClient(httpx2.Client):
    def __init__(self, server):
        super().__init__(base_url=server.url, trust_env=False, timeout=60, headers={"Accept": "text/html"})

    def sign_in(self):
        assert self.post("/sign-in", data={"key": OPERATOR_KEY}).status_code == 303
        self.csrf_token = re.search(r'data-csrf-token="(\w+)"', self.get("/agents").text)[1]
        return self

    def read(self, url):
        page = self.get(url)
        assert page.status_code == 200, f"{url}: {page.status_code}"
        return page.text

    def submit(self, url, fields=None, status=200, key=None):
        headers = {
            "X-CSRF-Token": self.csrf_token,
            "HX-Request": "true",
            "Idempotency-Key": key or create_unique_name("key"),
        }
        response = self.post(url, data=fields, headers=headers)
        assert response.status_code == status, response.text
        return response
