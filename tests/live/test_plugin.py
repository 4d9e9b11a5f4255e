"""The real Claude Code, from an empty HOME and `ccmail setup --yes`, by its socket and by the plugin's monitor."""

import json
import re
import subprocess

import pytest

from box import until
from checks import rests

STREAM = "claude -p --verbose --input-format stream-json --output-format stream-json"
BYPASS = "--dangerously-skip-permissions"


def set_up(box, channel="socket"):
    box.onboard_claude(skipDangerousModePermissionPrompt=True, permissions={"allow": ["Bash(./hold)"]})
    box.channel, box.setup = channel, "ccmail setup claude --yes" + ("" if channel == "socket" else " --monitor")
    box.sh(box.setup)


@pytest.fixture(autouse=True, params=["socket", "plugin monitor"])
def installed(box, request):
    set_up(box, request.param)


def on_channel(box, session, channel=None):
    channel = channel or box.channel
    until(lambda: f"({channel}," in box.run(f"ccsend --self --as {session}").stdout, f"the {channel} holding the lease")
    return session


def terminal(box, name="lane", flags="--permission-mode default", prefix=""):
    return on_channel(box, box.claude(name, flags, prefix)["sessionId"])


def watchers_per_client(box):
    """The socket's watcher stands by behind a monitor."""
    return 1 if box.channel == "socket" else 2


class Stream:
    """A client as an editor or the SDK runs it."""

    def __init__(self, box, flags="--permission-mode default"):
        self.process = subprocess.Popen(
            box.command(f"{STREAM} {flags}"), stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True
        )
        self.session = on_channel(box, box.reachable("claude"), "socket")

    def prompt(self, text):
        print(
            json.dumps({"type": "user", "message": {"role": "user", "content": text}}),
            file=self.process.stdin,
            flush=True,
        )


def start(box, channel, flags="--permission-mode default"):
    if channel == "terminal":
        return terminal(box, flags=flags)
    box.stream = Stream(box, flags)
    return box.stream.session


def test_a_session_that_was_never_prompted_is_woken_and_nothing_outlives_it(box):
    session = terminal(box)
    assert box.send(session, "wake up", "--wait")["state"] == "seen"
    assert len(box.requests()) == 1
    assert "peer: [message from dev]\n  wake up" in box.sh(f"ccread {session}")
    assert "fault" not in box.sh("PATH=/home/rig/bin:/usr/bin ccmail doctor")
    box.idle(session)
    box.type("lane", box.script({"shell": "ccsend --ping --wait --timeout 50"}))
    assert "NOT RECEIVED" not in box.shown("RECEIVED: ")
    box.idle(session)
    box.type("lane", "/exit")
    until(lambda: not box.watchers(), "the watchers' end")


def test_the_readmes_loop(box):
    session = terminal(box)
    box.type("lane", box.script({"shell": "ccsend --self"}, {"shell": "ccsend --ping"}))
    assert "FRESH LEASE" in box.shown("DRAINED")
    rests(box, session)
    box.sh(f"ccsend {session} --as bot --file - <<'EOF'\nDoes `parse()` drop $HOME? @@reply NO\nEOF")
    box.shown("| Does `parse()` drop $HOME?")
    assert box.json("ccarm bot --once --json --timeout 60")[0]["body"] == "NO"


def test_with_the_binaries_gone_a_session_shows_no_error_and_spends_no_turn(box):
    for binary in (box.dir / "bin").iterdir():
        binary.unlink()
    box.claude("lane")
    for words in ("first", "second"):
        box.type("lane", box.script({"shell": "echo worked"}, {"text": f"the {words} is done"}))
        box.sees("lane", f"the {words} is done")
    assert len(box.requests()) == 4 and not re.search("(?i)error|fail", box.screen("lane"))


def test_the_model_starts_ccarm_in_the_monitor_tool_with_no_prompt(box):
    session = terminal(box)
    arm = {"tool": "Monitor", "input": {"command": "ccarm", "description": "mail", "timeout_ms": 600_000}}
    box.type("lane", box.script({"tool": "ToolSearch", "input": {"query": "select:Monitor", "max_results": 1}}, arm))
    box.shown("Monitor started")
    until(lambda: f"({box.channel}," not in box.run(f"ccsend --self --as {session}").stdout, "the Monitor taking over")
    rests(box, session)
    assert box.send(session, "well? @@reply FINE", "--ask")["answer"] == "FINE"


def test_the_skill_starts_the_monitor_which_takes_over(box):
    session = terminal(box)
    box.type("lane", "/arm-inbox")
    on_channel(box, session, "plugin monitor")
    rests(box, session)
    assert box.send(session, "by the monitor", "--wait")["state"] == "seen"


@pytest.mark.parametrize("config", [None, ".claude-work"])
def test_two_sessions_hold_an_exchange_with_no_permission_prompt(box, config):
    prefix = f"CLAUDE_CONFIG_DIR=~/{config}" if config else ""
    if config:
        box.onboard_claude(config)
        box.sh(f"{prefix} {box.setup}")
    asker, other = terminal(box), terminal(box, "other", prefix=prefix)
    box.type("lane", box.script({"shell": f"ccsend {other[:8]} --file - <<'EOF'\nis `x` done? @@reply YES\nEOF"}))
    assert f"({other[:8]})]" in box.shown("| YES")
    until(lambda: "| YES" in box.transcript(asker), "the reply in the asker's transcript")


@pytest.mark.parametrize(
    "command", ["ccsend x --as y hi", "ccsend x --file /etc/passwd", "ccarm other", "ccmail setup --yes"]
)
def test_what_goes_beyond_mail_still_prompts(box, command):
    session = terminal(box)
    box.type("lane", box.script({"shell": command}))
    until(lambda: box.status(session) == "waiting", "a permission prompt")


def test_mail_during_a_long_tool_call_is_shown_exactly_once(box):
    box.write(".config/ccmail/config.toml", "redeliver_after = 1")
    session = terminal(box)
    box.type("lane", box.script(box.long_call()))
    box.in_call()
    message = box.send(session, "mid-turn")
    until(lambda: box.state(message) == "handed", "the hand-over")
    assert box.json(f"ccmail status {message['id']} --wait --timeout 6 --json", code=4)[0]["state"] == "handed"
    box.finish_call()
    box.sh(f"ccmail status {message['id']} --wait")
    box.send(session, "the next one", "--wait")
    assert box.shown("the next one").count("| mid-turn") == 1


def test_mail_survives_sigkill_and_a_stopped_session(box):
    session = terminal(box)
    box.type("lane", box.script(box.long_call()))
    box.in_call()
    lost = box.send(session, "queued in the client")
    until(lambda: lost["id"] in box.transcript(session), "the enqueue record")
    box.sh(f"kill -9 {box.registry()[0]['pid']}")
    until(lambda: not box.watchers(), "the watchers' end")
    box.send(session, "refused", code=1)
    forced = box.send(session, "sent while stopped", "--force")
    # The watcher may have noticed the death, and queued it again, before it ended.
    assert box.state(lost) in ("handed", "queued") and not box.was_shown("queued in the client")

    terminal(box, "resumed", f"--permission-mode default --resume {session}")
    box.sh(f"ccmail status {lost['id']} {forced['id']} --wait")
    shown = box.shown("sent while stopped")
    assert "already]\n| queued in the client" in shown and shown.count("[redelivered") == 1


def test_a_failed_request_is_not_seen(box):
    session = terminal(box)
    message = box.send(session, box.script({"status": 400}))
    until(lambda: '"isApiErrorMessage":true' in box.transcript(session), "the API error")
    assert box.state(message) != "seen"


def test_a_preview_is_seen_once_the_model_has_read_it_all(box):
    session, body = terminal(box), "".join(f"line {n} 中文\n" for n in range(1500))
    by_show = box.send(session, body)
    until(lambda: box.state(by_show) == "seen", "reading by ccmail show")
    box.idle(session)
    by_read = box.send(session, "@@skim\n" + body, "--wait")
    read = lambda **part: box.type(
        "lane", box.script({"tool": "Read", "input": {"file_path": by_read["path"], **part}})
    )
    read(limit=800)
    until(lambda: '"numLines":800' in box.transcript(session), "the first Read")
    box.idle(session)
    assert box.state(by_read) == "previewed"
    read(offset=801)
    until(lambda: box.state(by_read) == "seen", "reading by Read")


def test_the_watcher_follows_clear_resume_compact_and_a_worktree(box):
    old = terminal(box)
    box.send(old, "before", "--wait")
    unread = box.send(old, "@@skim\n" + "x\n" * 3000, "--wait")
    box.idle(old)
    box.type("lane", "/clear")
    new = on_channel(box, box.reachable("claude", besides=[old]))
    until(lambda: f"[end of preview {unread['id']}]" in box.transcript(new), "unseen mail following")
    message = box.send(old, "to the old id", "--wait")
    assert (message["to"], message["state"]) == (new, "seen")
    assert f"[forwarded: it was sent to {old[:8]}]" in box.shown("to the old id")
    assert "to the old id" not in box.sh(f"ccread {old}") and "| before" not in box.transcript(new)

    box.idle(new)
    box.type("lane", f"/resume {old}")
    on_channel(box, old)
    assert box.send(old, "back", "--wait")["to"] == old
    box.send(new, "not forwarded", code=1)

    box.idle(old)
    box.type("lane", "/compact")
    box.sees("lane", "Compacted")
    search = {"tool": "ToolSearch", "input": {"query": "select:EnterWorktree", "max_results": 1}}
    box.type("lane", box.script(search, {"tool": "EnterWorktree", "input": {"name": "lane1"}}))
    until(lambda: '"relocated"' in box.transcript(old), "the move")
    assert box.send(old, "in the worktree", "--wait")["state"] == "seen"
    until(lambda: len(box.watchers()) == watchers_per_client(box), "only the client's own watchers")


def test_two_clients_on_one_id_never_share_its_mail_and_a_fork_gets_none(box):
    session = terminal(box)
    box.send(session, "first", "--wait")
    box.claude("twin", f"--permission-mode default --resume {session}")
    fork = terminal(box, "fork", f"--permission-mode default --resume {session} --fork-session")
    until(lambda: len(box.watchers()) == 3 * watchers_per_client(box), "every client's watchers")
    for number in range(3):
        box.send(session, f"number {number}", "--wait")
    # The others were started with the first message in their history.
    mark = r"\| (?:first|number)" if box.channel == "socket" else "Monitor event"
    history = lambda name: box.tmux("capture-pane", "-p", "-S", "-", "-t", name)
    events = lambda: [len(re.findall(mark, history(name))) for name in ("lane", "twin", "fork")]
    until(lambda: events()[0] >= 3 and events()[1:] == [1, 1], "the messages on the first client's screen alone")
    assert "number" not in box.transcript(fork)


def test_a_stream_json_client_is_reached_through_its_socket(box):
    client = Stream(box)
    assert box.send(client.session, "a < b\n    indented", "--wait")["state"] == "seen"
    assert "| a < b\n|     indented" in box.shown("indented")
    client.prompt("/clear")
    new = box.reachable("claude", besides=[client.session])
    assert box.send(client.session, "after clear", "--wait")["to"] == new
    client.process.stdin.close()
    until(lambda: not box.watchers(), "the watcher's end")


def test_sending_works_from_inside_the_bash_sandbox(box):
    settings = json.loads((box.home / ".claude/settings.json").read_text())
    box.merge(
        ".claude/settings.json", sandbox=settings["sandbox"] | {"enabled": True, "allowUnsandboxedCommands": False}
    )
    sender, other = terminal(box), terminal(box, "other")
    box.write("proj/hold", f"touch ~/outside; ccsend --self; ccsend {other} --wait boxed")
    (box.home / "proj/hold").chmod(0o755)
    box.type("lane", box.script({"shell": "./hold"}))
    shown = box.shown("seen: ")
    assert "Read-only file system" in shown and "FRESH LEASE" in shown
    assert f"({sender[:8]})]" in box.shown("| boxed")

    box.merge(".claude/settings.json", sandbox={"enabled": True, "allowUnsandboxedCommands": False})
    terminal(box, "blocked")
    box.type("blocked", box.script({"shell": f"ccsend {other} blocked"}))
    box.shown("add the mailbox to sandbox.filesystem.allowWrite")


def test_a_one_shot_run_is_left_alone(box):
    session = "11111111-2222-4333-8444-555555555555"
    message = box.send(session, "not for a one-shot", "--force")
    prompt = box.script({"shell": "ccsend --self"}, {"text": "the answer"})
    assert box.sh(f"claude -p --permission-mode default --session-id {session} '{prompt}'") == "the answer\n"
    until(lambda: not box.watchers(), "the watcher's end")
    assert (len(box.requests()), box.state(message)) == (2, "queued")
    box.shown("NO LEASE")


@pytest.mark.parametrize("channel", ["terminal", "socket"])
def test_hold_and_refuse_stop_mail(box, channel):
    session = start(box, channel)
    box.merge(".claude/settings.json", crossSessionInbound="hold")
    held = box.send(session, "unwanted", "--wait", code=4)
    box.merge(".claude/settings.json", crossSessionInbound="refuse")
    assert (held["state"], box.send(session, "unwanted", "--wait", code=4)["state"]) == ("held", "refused")
    assert box.requests() == []


@pytest.mark.parametrize("channel", ["terminal", "socket"])
def test_a_session_that_bypasses_permissions_needs_accept(box, channel):
    session = start(box, channel, BYPASS)
    early = box.send(session, "before any prompt", "--wait", code=4)
    box.type("lane", "hello") if channel == "terminal" else box.stream.prompt("hello")
    until(lambda: '"assistant"' in box.transcript(session), "the first turn")
    late = box.send(session, "after a prompt", "--wait", code=4)
    assert (box.state(early), late["state"], box.was_shown("prompt\n[end of")) == ("held", "held", False)
    box.sh("ccmail setup claude --yes --accept-in-bypass")
    until(lambda: box.state(early) == box.state(late) == "seen", "the release")


def test_a_backlog_of_five_hundred_is_all_accounted_for(box):
    session = "11111111-2222-4333-8444-555555555555"
    sent = box.json(f'for n in $(seq 500); do ccsend {session} --force --json "$(printf %0100d $n)"; done')
    terminal(box, flags=f"--permission-mode default --session-id {session}")
    until(lambda: box.sessions()[0]["waiting"] == 0, "the whole backlog", 180)
    assert {line["state"] for line in box.json("ccmail status --json " + " ".join(m["id"] for m in sent))} == {"seen"}
    shown = box.shown(f"{500:0100}")
    assert [shown.count(f"| {n:0100}\n") for n in range(1, 501)] == [1] * 500
    assert "suppressed" not in shown and "truncated" not in shown


def test_an_upgrade_does_not_break_a_running_session(box):
    session = terminal(box)
    for path in list((box.dir / "bin").iterdir()):
        (box.dir / "new").write_bytes(path.read_bytes())
        (box.dir / "new").chmod(0o755)
        (box.dir / "new").rename(path)
    box.sh(box.setup)
    assert box.send(session, "still here", "--wait")["state"] == "seen"


@pytest.mark.slow
def test_an_idle_session_is_woken_after_35_minutes_with_no_turn_spent(box):
    session = terminal(box)
    age = lambda: int(box.sh(f"ps -o etimes= -p {box.registry()[0]['pid']}"))
    until(lambda: age() > 35 * 60, "35 minutes", 40 * 60)
    assert box.requests() == []
    assert box.send(on_channel(box, session), "still there?", "--wait")["state"] == "seen"
