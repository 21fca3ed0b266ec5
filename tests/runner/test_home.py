from sandboxd.runner import home
from sandboxd.runner.settings import Settings


def test_a_sandbox_from_before_homes_were_shared_keeps_what_set_up_and_exec_had(tmp_path):
    settings = Settings(root=tmp_path, workspace=tmp_path / "workspace", isolated=True, bundle=tmp_path / "bundle")
    (settings.homes / "exec/.local/bin").mkdir(parents=True)
    for name in (".npmrc", ".local/bin/tool"):
        (settings.homes / "exec" / name).write_text("kept")

    home.prepare(settings)
    assert [(settings.home / name).read_text() for name in (".npmrc", ".local/bin/tool")] == ["kept", "kept"]
    (settings.home / ".npmrc").unlink()
    home.prepare(settings)
    assert not (settings.home / ".npmrc").exists()
