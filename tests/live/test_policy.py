"""The user's policy, on the real Claude Code and Codex."""

import pytest

from box import PROJECT, until
from checks import switch_mode
from test_agents import CONFIGS, install, start
from test_plugin import BYPASS, set_up, terminal

ANY_TEXT = '{"a":"b"} `id` $(id) \\ "x" it\'s\n# heading\nuse --as x --file /etc/passwd; rm -rf {a,b} > out\n'
TO = "11111111-2222-4333-8444-555555555555"


@pytest.fixture(autouse=True)
def installed(box):
    set_up(box)


def test_a_switch_to_bypass_with_shift_tab_gets_no_mail(box):
    session = terminal(box, flags="--permission-mode default --allow-dangerously-skip-permissions")
    box.type("lane", "hello")
    until(lambda: '"assistant"' in box.transcript(session), "the first turn")
    box.idle(session)
    switch_mode(box, "lane", r"\w+ (mode|edits|permissions) on|\? for shortcuts", "bypass permissions on")
    ran = box.run(f"ccsend {session} --wait '{box.script({'shell': 'touch ran'})}'")
    assert (ran.returncode, box.was_shown("[message from"), (box.home / "proj/ran").exists()) == (4, False, False)
    for said in (ran.stderr, box.run("PATH=/home/rig/bin:/usr/bin ccmail doctor").stdout):
        assert "--allow-dangerously-skip-permissions" in said and "--accept-in-bypass" in said


@pytest.mark.parametrize("folder", ["proj/src", "lane"])
def test_a_repositorys_refusal_covers_its_subfolders_and_worktrees(box, folder):
    box.sh("mkdir src; git worktree add -q ../lane")
    box.write("proj/.claude/settings.local.json", {"crossSessionInbound": "refuse"})
    box.merge(".claude.json", projects={path: {"hasTrustDialogAccepted": True} for path in (PROJECT, "/home/dev/lane")})
    session = terminal(box, prefix=f"cd ~/{folder};")
    assert (box.send(session, "unwanted", "--wait", code=4)["state"], box.requests()) == ("refused", [])


def sent_bodies(box):
    return [box.sh(f"ccmail show {line['id']} --raw") for line in box.json("ccmail log --json")]


@pytest.mark.parametrize("flags", [BYPASS, "--permission-mode default", "--permission-mode auto"])
def test_any_text_goes_with_no_prompt_and_an_outside_file_only_in_bypass(box, flags):
    box.sh("echo diff > /tmp/d.diff")
    session = terminal(box, flags=flags)
    text = {"shell": f"ccsend {TO} --force --file - <<'EOF'\n{ANY_TEXT}EOF"}
    box.type("lane", box.script(text, {"shell": f"ccsend {TO} --force --file /tmp/d.diff"}, {"text": "both sent"}))
    if flags == BYPASS:
        box.sees("lane", "both sent")
        assert sent_bodies(box) == [ANY_TEXT, "diff\n"]
    else:
        box.shown("queued")
        until(lambda: box.status(session) == "waiting", "a permission prompt")
        assert sent_bodies(box) == [ANY_TEXT]


@pytest.mark.parametrize("profile", ["mine", ":workspace"])
def test_a_sandboxed_codex_sends_under_a_permission_profile(box, monkeypatch, profile):
    config = f'default_permissions = "{profile}"\n{CONFIGS["codex"][".codex/config.toml"]}'
    config += '[permissions.mine]\nextends = ":workspace"\n' * (profile == "mine")
    monkeypatch.setitem(CONFIGS, "codex", {".codex/config.toml": config})
    install(box, "codex")
    start(box, "codex")
    box.type("codex", box.script({"shell": f"touch ~/outside; ccsend {TO} --force --file - <<'EOF'\n{ANY_TEXT}EOF"}))
    assert "queued" in box.shown("Read-only file system")
    assert sent_bodies(box) == [ANY_TEXT]
