"""The fixtures that other tests stand on."""

import os
import subprocess

import psycopg
import pytest


def ls_remote(url):
    env = {"PATH": os.environ["PATH"], "GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(["git", "ls-remote", url], env=env, capture_output=True, text=True)


def test_gitea_keeps_a_private_repository_to_its_tokens(gitea):
    owner, other = gitea.user(), gitea.user()
    repo = gitea.repo(owner, files={"a.txt": "one"})
    fork = gitea.fork(repo, other)
    commit = gitea.commit(fork, {"a.txt": "two"}, new_branch="change")
    assert gitea.pull_request(repo, "change", fork=fork)["head"]["sha"] == commit
    assert "refs/heads/main" in ls_remote(repo.push_url).stdout
    assert ls_remote(repo.url).returncode != 0
    gitea.revoke(owner.name, owner.token)
    assert ls_remote(repo.push_url).returncode != 0


def test_a_restart_of_postgres_cuts_connections_and_keeps_data(postgres, postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as before:
        before.execute("CREATE TABLE kept AS SELECT 1 AS one")
        postgres.restart()
        with pytest.raises(psycopg.OperationalError):
            before.execute("SELECT 1")
    with psycopg.connect(postgres_url) as after:
        assert after.execute("SELECT one FROM kept").fetchall() == [(1,)]
