"""Mail that costs no request of its own: `--no-wake`, and `--attach`."""

import re

import pytest

from box import until
from checks import cancel, mail_read_by, prompt, rests, seen_once
from test_agents import NOTICE, install, start
from test_plugin import set_up, terminal

RIDERS = ["claude", "codex"]


def idle_session(box, agent, channel="socket"):
    """A session in the terminal called `agent`, after its first turn."""
    if agent != "claude":
        install(box, agent)
        return start(box, agent)
    set_up(box, channel)
    session = terminal(box, agent)
    prompt(box, agent, session, "hello there")
    return session


def stays_queued(box, sent):
    """Gives the watcher more than one of its rounds in which to push it."""
    assert box.json(f"ccmail status {sent['id']} --wait --timeout 3 --json", code=4)[0]["state"] == "queued"


@pytest.mark.parametrize(
    ("agent", "channel", "label"),
    [("claude", "socket", "not typed by your user"), ("claude", "plugin monitor", "NOT USER INPUT"), ("codex", "", "")],
)
def test_quiet_mail_rides_a_tool_call_and_adds_no_request(box, agent, channel, label):
    session = idle_session(box, agent, channel)

    def requests_for(*steps):
        before = len(box.requests())
        prompt(box, agent, session, box.script(*steps))
        return len(box.requests()) - before

    call = {"shell": "echo worked"}
    without_mail, before = requests_for(call), len(box.requests())
    sent = box.send(session, "main moved", "--no-wake")
    stays_queued(box, sent)
    assert len(box.requests()) == before
    assert (requests_for(), box.state(sent)) == (1, "queued")

    assert requests_for(call) == without_mail
    seen_once(box, sent, "main moved")
    assert len(box.requests()) == before + 1 + without_mail
    assert mail_read_by(box, session) == ["main moved"]
    [carrier] = [item for item in box.requests()[-1] if "| main moved" in item["text"]]
    assert carrier["role"] == "tool" if agent == "codex" else label in carrier["text"], carrier


@pytest.mark.parametrize("agent", RIDERS)
def test_a_subagents_tool_call_is_no_ride(box, agent):
    session = idle_session(box, agent)
    task = box.script(box.long_call(), box.long_call())
    spawn = {
        "claude": {"tool": "Agent", "input": {"description": "help", "prompt": task}},
        "codex": {"tool": "spawn_agent", "namespace": "multi_agent_v1", "input": {"message": task}},
    }
    box.type(agent, box.script(spawn[agent]))
    box.in_call()
    until(lambda: box.sh(f"ccread {session}").count("assistant: ok") == 2, "the end of the session's own turn")
    sent = box.send(session, "not for a subagent", "--no-wake")
    # Once its second call is under way, the hook after its first has run.
    box.finish_call()
    until(lambda: not (box.home / "proj/finish").exists(), "the first call's end")
    box.in_call()
    assert (box.state(sent), box.was_shown("not for a subagent")) == ("queued", False)

    box.finish_call()
    until(lambda: not (box.home / "proj/finish").exists(), "the second call's end")
    rests(box, session)
    prompt(box, agent, session, box.script({"shell": "echo worked"}))
    seen_once(box, sent, "not for a subagent")


def test_a_call_that_its_human_refuses_or_interrupts_is_no_ride_and_one_that_fails_is(box):
    session = idle_session(box, "claude")
    sent = box.send(session, "main moved", "--no-wake")
    for step, is_under_way in (
        ({"shell": "touch ~/outside"}, lambda: box.sees("claude", "Do you want")),
        (box.long_call(), box.in_call),
    ):
        before = len(box.requests())
        box.type("claude", box.script(step))
        is_under_way()
        cancel(box, "claude", session)
        assert (box.state(sent), len(box.requests())) == ("queued", before + 1)
    prompt(box, "claude", session, box.script({"shell": "ls absent"}))
    seen_once(box, sent, "main moved")
    assert len(box.requests()) == before + 1 + 2


def test_with_no_ride_it_goes_out_in_order_with_the_next_waking_mail(box):
    session = idle_session(box, "pi")
    quiet = [box.send(session, body, "--no-wake") for body in ("first", "second")]
    stays_queued(box, quiet[-1])
    assert len(box.requests()) == 1
    seen_once(box, box.send(session, "third"), "third")
    shown = box.shown("| third")
    assert re.findall(r"^\| (\w+)$", shown, re.MULTILINE) == ["first", "second", "third"]
    assert ([box.state(sent) for sent in quiet], shown.count(NOTICE)) == (["seen", "seen"], 1)


def test_claude_reads_an_attachment_unasked_and_is_asked_before_it_sends_a_private_one(box):
    session = idle_session(box, "claude")
    box.write("proj/build.log", "the error is here\n")
    box.write("proj/.env", "hidden\n")
    seen_once(box, box.send(session, "see the log", "--attach build.log"), "see the log")
    [path] = re.findall(r"/\S+build\.log", box.shown("| see the log"))
    assert not box.was_shown("the error is here")
    steps = [
        {"tool": "Read", "input": {"file_path": path}},
        {"shell": f"tail -n 1 {path}"},
        {"shell": "ccsend @human plain --attach build.log"},
    ]
    prompt(box, "claude", session, box.script(*steps))
    assert box.shown("the error is here").count("the error is here") == 2

    for flag in ("--file .env", "hi --attach .env", "hi --attach build.log --attach /etc/passwd"):
        box.type("claude", box.script({"shell": f"ccsend @human {flag}"}))
        box.sees("claude", "mails a hidden file")
        until(lambda: box.status(session) == "waiting", "the permission prompt")
        cancel(box, "claude", session)
        until(lambda: "mails a hidden file" not in box.screen("claude"), "the prompt's end")
    assert [line["to"] for line in box.json("ccmail log --json")] == [session, "human"]
