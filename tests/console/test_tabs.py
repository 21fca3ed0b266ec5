"""Several tabs of one browser share one session."""

from playwright.sync_api import expect

from tests.console.driving import link
from tests.support.server import eventually
from tests.support.users import person


def test_every_tab_follows_a_new_sign_in_and_a_sign_out(server, page):
    ada, bob = person(server), person(server)
    ada.spawn(provider="external", title="Work of the first")
    bob.spawn(provider="external", title="Work of the second")
    sockets = []
    page.on("websocket", lambda socket: sockets.append(socket))
    page.goto(link(ada))
    expect(page.get_by_text("Work of the first").first).to_be_visible()

    newer = page.context.new_page()
    newer.goto(link(bob))
    for tab in (newer, page):
        expect(tab.get_by_text("Work of the second").first).to_be_visible()
        expect(tab.get_by_text("Work of the first")).to_have_count(0)

    newer.get_by_role("button", name="Sign out").click()
    for tab in (newer, page):
        expect(tab.get_by_role("heading", name="Sign in")).to_be_visible()
    eventually(lambda: page.evaluate("true") and sockets[-1].is_closed())
