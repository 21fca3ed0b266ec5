"""Whether the author of a pull request may write to its repository."""


def test_an_author_whose_access_the_token_may_not_ask_about_counts_as_an_outsider(server, gitea, maintainer):
    repo = gitea.repo(gitea.user(), files={"README": "x"})
    gitea.share(repo, maintainer)  # Gitea tells only a repository's administrators of others' access.
    gitea.share(repo, reader := gitea.user(), "read")
    project = server.post("/projects", repo=repo.url)["id"]
    for branch, author, restricted in (("theirs", reader, True), ("ours", maintainer, False)):
        gitea.commit(repo, {"more": branch}, branch="main", new_branch=branch)
        number = gitea.pull_request(repo, branch, author=author)["number"]
        assert server.spawn(project=project, pr=number)["restricted"] is restricted
