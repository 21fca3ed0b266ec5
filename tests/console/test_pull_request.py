"""The diff view names what else a pull request would publish, and publishes a carried file only after a yes."""

from playwright.sync_api import expect

from tests.console.driving import link


def test_a_carried_file_is_listed_and_left_out_until_it_is_ticked(start_server, gitea, page):
    repo = gitea.repo(owner := gitea.user(), files={"README": "one\n"})
    github = {"url": gitea.url, "api_url": gitea.api_url, "token_env": "GIT_TOKEN"}
    server = start_server({"github": github}, {"GIT_TOKEN": owner.token})
    child = "sandboxd thread spawn --provider shell --where fresh --carry --wait --prompt 'echo work > work'"
    lead = server.run(f"echo private > notes; {child}", project=server.post("/projects", repo=repo.url)["id"])
    (thread,) = server.children(lead)
    page.goto(link(server, f"/threads/{thread['id']}/diff"))
    expect(page.get_by_text("Uncommitted when carried: notes")).to_be_visible()
    page.get_by_role("button", name="Carried").click()
    expect(page.get_by_text("+private")).to_be_visible()

    for tick, outcome, files in ((False, "open", ["README", "work"]), (True, "updated", ["README", "notes", "work"])):
        page.get_by_role("button", name="Pull request").click()
        page.get_by_role("checkbox").set_checked(tick)
        page.get_by_role("button", name="Publish").click()
        expect(page.get_by_role("heading", name=f"Pull request #1 is {outcome}")).to_be_visible()
        page.get_by_role("dialog").get_by_role("button", name="Close").click()
        pushed = gitea.api("GET", f"/repos/{repo.full_name}/contents?ref=sandboxd/{thread['sandbox_id']}", owner)
        assert sorted(entry["name"] for entry in pushed) == files
