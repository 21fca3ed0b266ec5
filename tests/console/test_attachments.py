"""The transcript shows an attached image, and saves any other file as it is."""

import base64

from playwright.sync_api import expect

from sandboxd.scripted import PNG
from tests.console.driving import link


def test_an_image_is_drawn_and_a_page_is_only_saved(server, page):
    files = {"dot.png": PNG, "<b>page.html": b"<script>alert(1)</script>"}
    attached = [{"name": name, "data": base64.b64encode(content).decode()} for name, content in files.items()]
    thread = server.run("true", attachments=attached)
    page.goto(link(server, f"/threads/{thread['id']}"))
    expect(page.get_by_role("img", name="dot.png")).to_have_attribute("width", "8")
    with page.expect_download() as saved:
        page.get_by_role("button", name="<b>page.html").click()
    assert saved.value.path().read_bytes() == files["<b>page.html"]
    server.archive(thread)
