"""The OpenAPI page in Chromium."""

from playwright.sync_api import expect

from tests.server.client_helpers import TOKEN
from tests.system.browser import open_viewer


def test_docs_page_after_login_runs_example_without_external_requests(start_server):
    server = start_server(env={"SRRL_TOKEN": TOKEN})
    with open_viewer(server.url) as viewer:
        page = viewer.page
        page.goto("/docs")
        page.get_by_label("token").fill(TOKEN)
        page.get_by_role("button", name="Log in").click()
        page.get_by_text("/infer/{model}").first.click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"status": "scored"')
        assert viewer.outside_requests == []
        assert viewer.errors == []
