"""Real harnesses, seen and steered through Chromium."""

import re

from playwright.sync_api import expect

from sandboxd.scripted import Run, Say, Write, script
from tests.console.driving import link
from tests.support.server import eventually

HOSTILE = '<img src="/loaded" onerror="window.ran=1"><script>window.ran=1</script>'


def tell(page, text):
    page.get_by_label("Message", exact=True).last.fill(text)
    page.keyboard.press("Enter")


def test_start_a_lead_watch_its_children_message_one_stop_the_tree_and_open_the_waterfall(server, model, page):
    spawn = "sandboxd thread spawn --provider shell --title {} --prompt '{}'"
    children = [spawn.format("asker", 'sandboxd thread ask "Which port?"'), spawn.format("sleeper", "sleep 600")]
    plan = script(
        Write("notes.txt", "a plan\n"), Run(" && ".join(children)), Say("**Both** have started", stall="lead")
    )
    page.goto(link(server))
    page.get_by_label("New thread").click()
    page.get_by_label("Prompt").fill(plan)
    page.get_by_label("Provider").select_option("claude")
    chosen = server.get("/providers/claude/models")["items"][-1]["id"]
    page.get_by_label("Model", exact=True).select_option(chosen)
    expect(page.get_by_label("Agent", exact=True)).to_contain_text("reviewer")
    page.get_by_label("Title").fill("console lead")
    page.get_by_role("button", name="Start thread").click()

    sidebar = page.get_by_role("tree", name="Threads")
    asker, sleeper = (sidebar.get_by_role("treeitem", name=name, level=2).first for name in ("asker", "sleeper"))
    expect(asker.get_by_role("img", name="asking")).to_be_visible()
    expect(sleeper.get_by_role("img", name="running")).to_be_visible()
    lead = server.thread(page.url.rpartition("/")[2])
    assert lead["model"] == chosen
    expect(page.locator("[data-kind=assistant] strong")).to_have_text("Both")
    expect(page.locator("[data-kind=assistant]")).not_to_contain_text("started")
    expect(page.locator("[data-kind=question]")).to_contain_text("Which port?")
    server.tell(lead, "A message in mid-answer")
    expect(page.locator("[data-kind=message]").last).to_contain_text("in mid-answer")
    model.release("lead")
    expect(page.locator("[data-kind=assistant]").first).to_have_text("Both have started")

    asker.click()
    expect(page.locator(".tab")).to_have_text(["console lead", "asker"])
    expect(page.get_by_placeholder("Answer its question")).to_be_visible()
    tell(page, "8080")
    expect(page.locator(".terminal")).to_contain_text("8080")
    page.locator(".tab a").first.click()
    expect(page.locator("[data-kind=notice]")).to_contain_text("8080")

    page.get_by_role("link", name="Diff").click()
    expect(page.locator(".diff-row[data-kind=added] .text")).to_have_text("+a plan")
    page.get_by_role("link", name="Trace").click()
    expect(page.locator(".span-row[data-running]", has_text="sleeper")).to_be_visible()

    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_role("row", name="console lead")).to_contain_text(re.compile(r"admin.*running.*\$0\.0*[1-9]"))
    page.get_by_role("link", name="Sandboxes").click()
    expect(page.get_by_role("row", name=lead["sandbox_id"])).to_contain_text(re.compile(r"ready.*\d+ MiB of"))
    page.go_back()
    page.go_back()

    page.get_by_label("Emergency stop").click()
    page.get_by_role("button", name="Cancel").click()
    assert server.children(lead)[1]["status"] == "running"
    page.get_by_label("Emergency stop").click()
    page.get_by_role("button", name="Stop everything").click()
    expect(page.locator(".report", has_text="Turns cut short")).to_contain_text("sleeper")
    page.keyboard.press("Escape")
    expect(sleeper.get_by_role("img", name="stopped")).to_be_visible()
    expect(page.locator(".span-row[data-running]")).to_have_count(0)

    cost = server.thread(lead)["tree_cost_usd"]
    shown = page.locator("a.span-row .number:last-child").first
    eventually(lambda: abs(float(shown.inner_text()[1:]) - cost) < 0.006)
    page.get_by_role("treeitem", name="execute_tool Bash").click()
    expect(page.locator(".target .folded-body")).to_contain_text("--title sleeper")

    page.get_by_role("button", name="Archive", exact=True).click()
    page.get_by_role("dialog").get_by_role("button", name="Archive").click()
    expect(page.get_by_text("This thread is archived")).to_be_visible()


def test_hostile_text_runs_nothing_and_loads_nothing_and_a_side_chat_opens_beside_it(server, model, page):
    answer = f"{HOSTILE}\n\n![pixel](/loaded) ![far](http://far.example.test/loaded) [click](javascript:window.ran=1)"
    work = script(Run(f"echo '{HOSTILE}' | tee '<img src=loaded>'"), Say(answer))
    thread = server.run(work, provider="pi", title=HOSTILE)
    requested = []
    page.on("request", lambda request: requested.append(request.url))

    def is_inert():
        assert page.evaluate("window.ran") is None
        assert page.locator("main :is(img, script, iframe), .tree img, a[href^=javascript]").count() == 0
        assert all(url.startswith(server.url) and "loaded" not in url for url in requested), requested

    page.goto(link(server, f"threads/{thread['id'][:12]}"))
    expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE)
    expect(page.locator(".tree-row[aria-selected=true]")).to_contain_text(HOSTILE)
    expect(page.locator("[data-kind=assistant]")).to_contain_text(f"{HOSTILE}[image: pixel] [image: far] [click]")
    page.locator("summary").click()
    expect(page.locator(".folded-body .code").last).to_have_text(HOSTILE)
    is_inert()
    for view, shown in (("Diff", ".diff"), ("Trace", ".trace"), ("Overview", ".page")):
        page.get_by_role("link", name=view, exact=True).click()
        expect(page.locator(shown)).to_contain_text(HOSTILE)
        is_inert()

    page.goto(f"{server.url}/console/threads/{thread['id']}")
    page.get_by_role("button", name="Side chat").click()
    expect(page.locator(".composer")).to_have_count(2)
    tell(page, script(Say("On the side")))
    expect(page.locator(".pane").last.locator("[data-kind=assistant]")).to_have_text("On the side")
    assert [child["side"] for child in server.children(thread)] == [True]
    server.archive(thread)
