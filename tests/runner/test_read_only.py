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


async def test_a_copy_borrows_what_is_installed_and_rewrites_only_what_differs(box):
    await box.sh(
        "mkdir -p app/node_modules/left app/env/lib app/src; cd app; touch env/pyvenv.cfg; echo same > kept\n"
        "echo pad | tee node_modules/left/index.js env/lib/pad.py src/edited old; touch -d 2020-01-01 old"
    )
    look = "cd app; cat node_modules/left/index.js env/lib/pad.py"
    mess = """find node_modules env -type f; mkdir node_modules/.cache && echo cached; exec 2>/dev/null
        for file in node_modules/left/index.js env/lib/pad.py; do echo x | tee $file >/dev/null || echo refused; done
        rm -r src; ln -s ../../../home src; mkdir -p new/deep; chmod 0 new"""
    turn = await box.run(f"{look}; {mess}", read_only=True)
    assert turn["output"].split() == ["pad", "pad", "env/pyvenv.cfg", "cached", "refused", "refused"]

    copied = await box.sh("stat -c %z /sandbox/copies/*/app/kept")
    await box.sh("echo new > app/old; touch -d 2020-01-01 app/old")
    again = await box.run(
        f"{look} src/edited old; ls -A . node_modules; stat -c %z kept", turn["thread"], read_only=True
    )
    listed = "pad pad pad new .: env kept node_modules old src node_modules: left"
    assert again["output"].split() == [*listed.split(), *copied.split()]
    assert await box.sh("ls ~ | grep -c edited; rm -r app") == "0\n"


async def test_a_role_with_no_shell_needs_no_copy_under_landlock(box):
    turn = await box.run("pwd -P", read_only=True, tools=["read", "search"])
    assert (turn["output"] == "/sandbox/workspace\n") == box.info["landlock"]
