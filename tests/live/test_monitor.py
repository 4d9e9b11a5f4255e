"""The real Claude Code, with `ccarm` in its Monitor tool and nothing installed."""

import html

import pytest

from box import until


@pytest.fixture
def session(box):
    box.onboard_claude(permissions={"allow": ["Bash(ccarm)", "Bash(ccsend *)"]})
    box.claude("lane")
    arm = {"tool": "Monitor", "input": {"command": "ccarm", "description": "mail", "timeout_ms": 600_000}}
    box.type("lane", box.script({"tool": "ToolSearch", "input": {"query": "select:Monitor", "max_results": 1}}, arm))
    session = box.reachable("claude")
    box.shown("Monitor started")
    box.idle(session)
    return session


def test_a_heredoc_wakes_an_idle_session_with_its_layout(box, session):
    lines = ["run `make` with $HOME and $(id) & <b>", "", "    indented 中文 😀", "\ttabbed"]
    before = len(box.requests())
    box.sh(f"ccsend {session} --wait --file - <<'EOF'\n" + "\n".join(lines) + "\nEOF")
    assert "\n".join(f"| {line}".rstrip() for line in lines) + "\n[end of message" in html.unescape(
        box.shown("indented")
    )
    assert len(box.requests()) == before + 1


def test_a_burst_of_forty_arrives_whole(box, session):
    box.sh(f'for n in $(seq 40); do ccsend {session} "$(printf %0300d $n)" || exit; done')
    shown = box.shown(f"{40:0300}")
    assert [shown.count(f"| {n:0300}\n[end of message") for n in range(1, 41)] == [1] * 40
    assert "truncated" not in shown and "[redelivered" not in shown


def test_every_size_up_to_the_caps_passes_uncut(box, session):
    head = len(box.send(session, "probe")["path"]) + len(
        "[message from dev]\n[no reply address]\n[full text: ]\n[end of message 123456789012]\n"
    )
    full = "\n".join(["😀" * 249] * 5 + ["x" * (3000 - head - 5 * 501 - 3)])
    message = box.send(session, full)
    assert (message["form"], box.send(session, full + "x")["form"]) == ("inline", "preview")
    box.sh(f"ccmail status {message['id']} --wait")
    assert box.state(message) == "seen"


def test_a_large_body_is_a_marked_preview(box, session):
    message = box.send(session, "@@skim\n" + "0123456789\n" * 9100, "--wait")
    shown = box.shown(f"[end of preview {message['id']}]")
    assert message["state"] == "previewed" and "[PREVIEW of 100107 bytes" in shown and "truncated" not in shown


def test_a_renamed_session_is_reached_by_title_and_the_header_has_the_senders(box, session):
    box.type("lane", "/rename Plan TOR-55")
    box.sees("lane", "Session renamed")
    sender = box.claude("other", "--permission-mode default --name Coordinator")["sessionId"]
    box.type("other", box.script({"shell": 'ccsend "TOR-55" "PR 14 is merged"'}))
    assert f"[message from Coordinator ({sender[:8]})]" in box.shown("| PR 14 is merged")
    until(lambda: "| PR 14 is merged" in box.transcript(session), "the message in its transcript")


def test_the_old_id_and_the_name_follow_clear(box, session):
    box.sh(f"ccmail name api --as {session}")
    box.type("lane", "/clear")
    new = box.reachable("claude", besides=[session])
    until(lambda: [row["names"] for row in box.sessions() if row["id"] == new] == [["api"]], "the name's move")
    assert [box.send(to, "hello", "--wait")["to"] for to in (session[:8], "@api")] == [new, new]
