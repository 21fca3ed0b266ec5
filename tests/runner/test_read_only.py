import pytest

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture(scope="module", params=["on", "off"])
def sandbox_options(request):
    return {"landlock": request.param}


async def test_a_read_only_role_sees_the_present_workspace_and_cannot_change_it(box, sandbox_options):
    assert box.info["landlock"] == (sandbox_options["landlock"] == "on")
    await box.sh("git init -q && echo one >a && echo two >b && git add . && git commit -qm first")
    listing = "find . -type f | sort | xargs md5sum"
    before = await box.sh(listing)

    script = "cat a; echo x >>a; true >b; mv a c; rm b; mkdir d; git commit --allow-empty -qm x; git log --oneline"
    if box.info["landlock"]:
        script += "; touch /workspace/e; ln a /tmp/a && echo x >/tmp/a"
    turn = await box.run(f"{script}; touch ~/notes $TMPDIR/scratch && echo scratch", read_only=True)
    assert turn["output"].count("one\n") == turn["output"].count("first\n") == turn["output"].count("scratch\n") == 1
    await box.run("touch /workspace/e", read_only=True)
    assert await box.sh(listing) == before

    checks = "mkdir -p .cache/lint && echo seen >.cache/lint/a && cat .cache/lint/a"
    assert (await box.run(checks, read_only=True))["output"] == "seen\n"
    computed = """w=/work; w=${w}space; ln -s $w near; exec 3<$w/a
        for change in "echo x >>$w/a" "echo x >near/b" "echo x >/dev/fd/3" "cd $w && rm a" "mv $w/b ." "mkdir $w/d" \\
            "ln $w/a c" "ln -s a $w/e" "truncate -s 0 $w/a" "find $w/ -type f -delete" \\
            "git -C $w commit --allow-empty -m x"
        do sh -c "$change" 2>/dev/null || echo refused; done"""
    assert (await box.run(computed, read_only=True))["output"] == 11 * "refused\n"
    assert await box.sh(listing) == before

    await box.sh("echo three >a")
    assert (await box.run("cat a b", turn["thread"], read_only=True))["output"] == "three\ntwo\n"


async def test_a_read_only_role_reads_the_shared_home_and_plants_nothing_there(box):
    await box.sh("mkdir -p ~/.config/git; echo shared > ~/.config/tool; echo '# none' > ~/.bashrc")
    plant = "echo planted > ~/.gitconfig; mkdir ~/.config/fish"
    if box.info["landlock"]:
        plant += "; for to in ~/.bashrc ~/.config/git/config /sandbox/local/x; do echo planted >> $to; done"
    turn = await box.run(f"cat ~/.config/tool ~/.bashrc; {plant}; cat ~/.gitconfig", read_only=True)
    assert turn["output"].startswith("shared\n# none\n") and turn["output"].endswith("planted\n")
    assert await box.sh("grep -rl planted ~ /sandbox/local; ls ~/.config") == "git\ntool\n"
