"""The console on a server of its own, whose settings these tests change and which they kill."""

import re

import pytest
from playwright.sync_api import expect

from sandboxd.scripted import Run, Say, script
from tests.console.driving import link, long_log, wide_tree, with_log
from tests.local.conftest import Machine
from tests.support.model import KEY_ENV, upstreams
from tests.support.server import eventually
from tests.support.users import person


@pytest.fixture(scope="module")
def server(start_module_server, session_model):
    telemetry = {"trace_url": "https://traces.example.test/{trace_id}"}
    return start_module_server({"upstreams": upstreams(session_model), "telemetry": telemetry}, KEY_ENV)


def test_a_pasted_token_signs_in_at_the_same_view(server, page):
    page.route("**/v1/auth/config", lambda route: route.fulfill(json={"oidc": True}))
    page.goto(f"{server.url}/console/sandboxes")
    expect(page.get_by_role("link", name="single sign-on")).to_have_attribute("href", "/v1/auth/login")
    for token, outcome in (("wrong", "That token is not valid"), (server.token, "Where threads run")):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text(outcome)).to_be_visible()
    assert page.evaluate("document.cookie") == "" and server.token not in page.evaluate("JSON.stringify(localStorage)")

    page.get_by_label("Switch theme").click()
    page.goto(f"{server.url}/console/threads/th-nothing")
    expect(page.get_by_role("heading", name="Not found")).to_be_visible()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    page.get_by_label("Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_an_operator_gets_the_trace_but_no_transcript_until_the_token_is_revoked(server, page):
    thread = server.spawn(provider="external", title="a secret plan")
    operator = person(server, "operator")
    page.goto(link(operator, f"threads/{thread['id']}"))
    expect(page.get_by_role("heading", name="This transcript is private")).to_be_visible()
    expect(page.locator(".tree-row[aria-selected=true]")).to_have_text(f"{thread['id']}admin")
    page.get_by_role("link", name="Open the trace").click()
    backend = page.get_by_role("link", name="Open in your backend")
    expect(backend).to_have_attribute("href", f"https://traces.example.test/{thread['trace_id']}")
    assert "secret" not in page.content() and page.get_by_label("New thread").count() == 0
    server.delete(f"/tokens/{operator.token_id}")
    expect(page.get_by_text("Your session has ended")).to_be_visible()


def test_a_sandbox_leads_to_its_thread_and_a_refresh_keeps_the_focus(server, page):
    thread = server.spawn("while :; do sleep .2; done", title="the occupant")
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(link(server, "sandboxes"))
    row = page.get_by_role("row", name=thread["sandbox_id"])
    expect(row).to_contain_text("MiB of")
    assert page.locator(".scrolls").evaluate("card => card.scrollWidth <= card.clientWidth")
    focused = row.get_by_role("link", name="the occupant").evaluate_handle("link => (link.focus(), link)")
    eventually(lambda: not focused.evaluate("link => link.isConnected"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("the occupant")
    server.archive(thread)


def test_a_delete_that_outlasts_its_request_is_not_shown_as_done(server, page):
    thread = server.run("echo mine > mine")
    id = thread["sandbox_id"]
    page.goto(link(server, "sandboxes"))
    row = page.get_by_role("row", name=id)

    def delete():
        row.get_by_role("button", name="Delete").click()
        page.get_by_role("dialog").get_by_role("button", name="Delete").click()

    # The server answers so only after 50 seconds of saving.
    page.route(f"**/v1/sandboxes/{id}", lambda route: route.fulfill(status=202, json={"deleting": True}), times=1)
    delete()
    expect(page.get_by_role("alert")).to_have_text(f"Still deleting {id}")
    delete()
    expect(row).to_have_count(0)
    assert "+mine" in server.get(f"/threads/{thread['id']}/diff")["text"]


def test_settings_are_saved_and_a_bad_pool_entry_says_why(server, page):
    page.goto(link(server, "settings"))
    page.get_by_role("group", name="Codex's built-in").get_by_role("button", name="Off").click()
    for entry in ("codex", "claude", "nobody:nothing"):
        expect(page.get_by_label("Pool entry")).to_have_value("")
        page.get_by_label("Pool entry").fill(entry)
        page.get_by_role("button", name="Add").click()
    expect(page.locator(".toast")).to_contain_text("nobody")
    page.get_by_label(re.compile("Move claude.* up")).click()
    expect(page.locator(".entry .mono")).to_contain_text(["claude", "codex"])
    scout = page.get_by_role("group", name="scout")
    scout.get_by_role("button", name="Override").click()
    scout.get_by_label("Reasoning").select_option("high")
    expect(scout).to_contain_text("overridden")

    saved = server.get("/settings")
    assert saved["codex_subagents"]["value"] is False
    assert [entry.partition(":")[0] for entry in saved["pool"]["value"]] == ["claude", "codex"]
    assert {agent["name"]: agent["thinking"] for agent in server.get("/agents")["items"]}["scout"] == "high"
    scout.get_by_label("Reasoning").select_option("")
    expect(scout).not_to_contain_text("overridden")


def test_a_wide_tree_is_windowed_works_by_keyboard_and_opens_side_by_side_in_many_tabs(server, page):
    root = wide_tree(server, 500)
    page.goto(link(server, "settings"))
    page.get_by_role("button", name="Side by side").click()
    expect(page.get_by_role("button", name="Side by side", pressed=True)).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("wide")
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page).to_have_url(re.compile(root))
    page.get_by_label("Filter threads").fill("")
    expect(page.get_by_title("Part 3", exact=True)).to_be_visible()
    assert page.get_by_role("treeitem").count() < 60
    for key in ("Escape", "t", *["ArrowDown", "Enter"] * 3):
        page.keyboard.press(key)
    titles = ["A wide tree", "Part 1", "Part 2", "Part 3"]
    expect(page.locator(".pane h1")).to_have_text(titles)
    page.keyboard.press("End")
    expect(page.get_by_role("treeitem", name="Part 499")).to_be_in_viewport()

    # Eight live transcripts and two live sidebars: more than a browser has HTTP connections for.
    other = page.context.new_page()
    other.goto(page.url)
    expect(other.locator(".pane h1")).to_have_text(titles)
    expect(other.locator(".loading")).to_have_count(0)
    other.get_by_label("Message", exact=True).first.fill("seen in both")
    other.keyboard.press("Enter")
    for tab in (page, other):
        expect(tab.locator(".message")).to_contain_text("seen in both")
    server.delete("/settings/placement")


def test_a_long_transcript_scrolls_both_ways_with_no_gap_and_stays_small(server, page):
    thread = with_log(server, "long", long_log(10_000))
    page.goto(link(server, f"threads/{thread}"))
    expect(page.get_by_text("Step 1999", exact=True)).to_be_in_viewport()

    def steps():
        shown = [int(text.split()[1]) for text in page.locator(".markdown strong").all_text_contents()]
        assert shown == list(range(shown[0], shown[-1] + 1)) and len(shown) < 300
        return shown

    def scroll(pixels):
        page.locator(".scroller").evaluate("(element, pixels) => element.scrollBy(0, pixels)", pixels)
        return steps()

    eventually(lambda: scroll(-3000)[-1] < 1800)
    page.get_by_label("Jump to the start").click()
    expect(page.get_by_text("Step 0", exact=True)).to_be_in_viewport()
    eventually(lambda: scroll(3000)[0] > 200)
    server.tell(thread, "news at the far end")
    page.get_by_role("button", name="Latest").click()
    expect(page.get_by_text("news at the far end")).to_be_in_viewport()

    page.goto(f"{server.url}/console/threads/{thread}?at=5005")
    expect(page.locator(".target")).to_contain_text("tests/test_1000.py")
    expect(page.locator(".target")).to_be_in_viewport()


def test_an_answer_is_whole_across_pages_and_the_next_reply_starts_afresh(server, page):
    def said(text):
        return {"type": "output", "stream": "assistant", "text": text}

    table = [said("| word |\n|---|\n| "), *[said("la ")] * 450, said("|")]
    thread = with_log(server, "replies", [*table, {"type": "message.consumed", "message_id": "1"}, said("\nNext")])
    page.goto(link(server, f"threads/{thread}"))
    expect(page.locator(".markdown p")).to_have_text(["Next"])
    expect(page.locator(".markdown td")).to_have_text(["la " * 450])


def test_a_flood_shows_its_end_and_its_middle_when_asked(server, page):
    lines = "".join(f"line {number}\n" for number in range(5000))
    thread = with_log(server, "flood", [{"type": "output", "stream": "stdout", "text": lines}] * 200)
    page.goto(link(server, f"threads/{thread}"))
    last = page.locator(".terminal").last
    expect(last).to_contain_text("line 4999")
    assert "line 2500" not in last.text_content() and page.locator(".terminal").count() < 20
    last.get_by_role("button", name="more characters").click()
    assert last.text_content() == lines


def test_a_person_allows_a_local_threads_command(server, page, model, tmp_path, harness_bin):
    machine = Machine(server, tmp_path.resolve(), harness_bin, model).start()
    try:
        thread = server.spawn(script(Run("touch allowed"), Say("over")), provider="pi", where="local")
        page.goto(link(server, f"threads/{thread['id']}"))
        request = page.locator("[data-kind='permission.requested']")
        expect(request).to_contain_text("touch allowed")
        assert not (machine.work / "allowed").exists()
        request.get_by_role("button", name="Allow").click()
        expect(request).to_contain_text("Allowed by admin")
        assert server.wait(thread)["status"] == "completed" and (machine.work / "allowed").exists()
    finally:
        machine.close()


def test_no_gap_and_no_repeat_after_the_server_is_killed(server, page):
    thread = server.spawn("i=0; while true; do echo $((i += 1)); sleep 0.1; done")
    page.goto(link(server, f"threads/{thread['id']}"))

    def numbers():
        return [int(line) for line in "".join(page.locator(".terminal").all_text_contents()).split()]

    eventually(numbers)
    server.kill()
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    before = numbers()[-1]
    server.start()
    expect(page.get_by_text("Reconnecting")).to_be_hidden()
    eventually(lambda: numbers()[-1] > before + 5)
    page.get_by_role("button", name="Stop", exact=True).click()
    expect(page.locator(".turn-end")).to_contain_text("stopped")
    last = int(server.output(thread)["text"].split()[-1])
    shown = numbers()
    assert shown == list(range(shown[0], shown[-1] + 1)) and shown[0] <= before < last <= shown[-1]
