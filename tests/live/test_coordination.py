"""Names, asking and idleness, with the real Claude Code and the plugin."""

import pytest

from box import until


@pytest.fixture
def reviewer(box):
    box.onboard_claude(permissions={"allow": ["Bash(./hold)"]})
    box.sh("ccmail setup claude --yes")
    box.claude("reviewer")
    box.type("reviewer", box.script({"shell": "ccmail name reviewer"}))
    box.shown("@reviewer reaches")
    return box.reachable("claude")


def test_a_plain_shell_gets_its_answer_across_a_restart_and_clear(box, reviewer):
    def ask(word):
        assert box.sh(f'answer=$(ccsend @reviewer --ask "good? @@reply {word}") && echo "<$answer>"') == f"<{word}>\n"
        assert box.sh("ccmail wait @reviewer") == "idle\n"

    ask("FIRST")
    box.type("reviewer", "/exit")
    until(lambda: box.sh("ccmail wait @reviewer") == "stopped\n", "the exit")
    box.claude("again", f"--permission-mode default --resume {reviewer}")
    box.reachable("claude")
    ask("RESTARTED")
    box.type("again", "/clear")
    box.reachable("claude", besides=[reviewer])
    ask("CLEARED")


def test_notify_idle_costs_the_watched_session_no_turn(box, reviewer):
    box.idle(reviewer)
    box.type("reviewer", box.script(box.long_call()))
    box.in_call()
    box.claude("boss")
    box.reachable("claude", besides=[reviewer])
    box.type("boss", box.script({"shell": "ccsend @reviewer --notify-idle"}))
    box.shown("you will get one notice")
    box.sh("ccmail wait @reviewer --timeout 3", code=4)
    before = len(box.requests())
    box.finish_call()
    box.shown(f"| Session @reviewer ({reviewer[:8]}) is idle. Its last words: ok\n")
    # One request ends the reviewer's own turn, and one brings the boss its notice.
    assert len(box.requests()) == before + 2
    assert next(entry["status"] for entry in box.registry() if entry["sessionId"] == reviewer) == "idle"
