"""Each agent's status, and a watch's events, as its human is asked, refuses, consents and cancels."""

import pytest

from box import insist, json_lines, until
from checks import cancel, choose, mail_read_by, reaches, rests, said
from test_agents import NOTICE, configure, start
from test_sight import call

# What each shows at a permission prompt.
DIALOGS = {
    "claude": "Do you want to proceed?",
    "codex": "Would you like to run",
    "pi": "Run ./ask?",
    "opencode": "Permission required",
    "kilo": "Permission required",
    "gemini": "Allow execution",
    "copilot": "Do you want to run",
    "qwen": "Allow execution",
}
# pi has prompts only through an extension.
PI_GATE = """export default (pi) => pi.on("tool_call", async ({ input }, context) => {
  if (input.command !== "./ask" || (await context.ui.confirm("Run ./ask?", ""))) return undefined;
  context.abort();
  return { block: true, reason: "refused" };
});"""


class Lane:
    """A session, and a watch on it from a plain shell."""

    def __init__(self, box, agent):
        self.box, self.agent, self.told = box, agent, 0
        if agent == "claude":
            box.onboard_claude()
            box.sh("ccmail setup claude --yes")
            box.claude(agent)
            self.id = box.reachable(agent)
        else:
            configure(box, agent)
            if agent in ("opencode", "kilo"):
                box.merge(f".config/{agent}/{agent}.json", permission={"bash": {"*": "allow", "./ask*": "ask"}})
            box.write(".pi/agent/extensions/gate.js", PI_GATE)
            box.sh(f"ccmail setup {agent} --yes --gemini-idle-wake")
            self.id = start(box, agent, command=agent)
        rests(box, self.id)
        box.open("watch", f"ccmail watch {self.id} --json > ~/events", "watching")

    def events(self):
        return json_lines((self.box.home / "events").read_text())

    def tells(self, status, event, detail, interrupted=False):
        """Checks the one event that has come since the last, and the status."""
        [told] = until(lambda: self.events()[self.told :], f"the event {event}", 30)
        self.told += 1
        assert (told["event"], told["interrupted"], self.box.status(self.id)) == (event, interrupted, status), told
        assert detail in told["detail"] and (detail or not told["detail"]), told

    def has_status(self, status):
        until(lambda: self.box.status(self.id) == status, f"the status {status}", 8)

    def ask(self):
        escalated = {"sandbox_permissions": "require_escalated", "justification": "x", "yield_time_ms": 30000}
        self.box.type(
            self.agent, self.box.script({"shell": "./ask", "input": escalated if self.agent == "codex" else {}})
        )
        self.box.sees(self.agent, DIALOGS[self.agent])
        self.tells("waiting", "blocked", "./ask")


@pytest.mark.parametrize("agent", DIALOGS)
def test_a_prompt_a_refusal_a_cancellation_and_a_finish(box, agent):
    box.long_call()
    box.sh("cp hold ask")
    lane = Lane(box, agent)
    box.type(agent, box.script({"text": "All tests pass"}))
    lane.tells("idle", "done", "All tests pass")

    lane.ask()
    box.press(agent, "Escape")
    if agent == "kilo":
        choose(box, agent, ("what to do differently", "Enter"))
    lane.tells("idle", "done", "./ask", interrupted=True)

    lane.ask()
    insist(lambda: box.press(agent, "Enter"), (box.home / "proj/started").exists, "the consent")
    lane.has_status("busy")
    cancel(box, agent, lane.id)
    lane.tells("idle", "done", "./ask", interrupted=True)

    box.type(agent, box.script({"text": "Finished at last"}))
    lane.tells("idle", "done", "Finished at last")

    box.type(agent, box.script({"text": "too late", "stall": True}))
    until((box.dir / "stalled").exists, "the request")
    lane.has_status("busy")
    cancel(box, agent, lane.id)
    lane.tells("idle", "done", "", interrupted=True)
    assert box.run(f"ccmail wait {lane.id}").stderr.startswith("interrupted: ")


@pytest.mark.parametrize("agent", ["codex", "qwen"])
def test_a_goal_is_one_piece_of_work(box, agent):
    lane = Lane(box, agent)
    box.type(agent, "/goal " + box.script({"text": "one more module", "stall": True}))
    until((box.dir / "stalled").exists, "the goal's first request")
    box.open("wait", f"echo started; ccmail wait {lane.id}", "started")
    before = len(box.requests())
    # Codex gives the objective only once, so its later turns race by. Each of Qwen Code's stalls again.
    turns = {"codex": 100, "qwen": 2}[agent]
    until(lambda: len(box.requests()) >= before + turns or (box.dir / "stalled").unlink(missing_ok=True), "more turns")
    box.sh(f"ccmail wait {lane.id} --timeout 3", code=4)
    assert (lane.events(), "EXITED" in box.screen("wait")) == ([], False)
    if agent == "codex":
        box.type(agent, "/goal clear")
    else:
        cancel(box, agent, lane.id)
    box.sees("wait", "EXITED 0")


def test_copilot_announces_mail_after_a_call_that_failed(box):
    configure(box, "copilot")
    box.sh("ccmail setup copilot --yes")
    box.open("copilot", "COPILOT_ALLOW_ALL=true copilot", "/ commands")
    box.type("copilot", box.script(call("view", path="/home/dev/proj/absent") | {"stall": True}))
    until((box.dir / "stalled").exists, "the request")
    box.send(box.reachable("copilot", reach="next-turn"), "for after the failure")
    before = len(box.requests())
    (box.dir / "stalled").unlink()
    until(lambda: len(box.requests()) > before, "the request after the call")
    assert any(NOTICE in item["text"] for item in box.requests()[before])


def test_a_teammate_in_its_own_pane(box):
    box.onboard_claude(
        env={"CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS": "1"}, teammateMode="tmux", permissions={"allow": ["Bash(./hold)"]}
    )
    box.sh("ccmail setup claude --yes")
    lead = box.claude("lead")["sessionId"]
    task = box.script(box.long_call(), {"text": "nine carts"})
    box.type("lead", box.script(call("Agent", description="x", name="tester", team_name="crew", prompt=task)))
    box.in_call()
    mate = box.reachable("claude", besides=[lead])
    [row] = [row for row in box.json("ccread --json") if row["id"] == mate]
    assert (row["status"], row["title"]) == ("busy", "tester")
    assert f"tester [team {row['team']}]" in box.sh("ccsend --list")
    box.sh("ccmail wait tester --timeout 1", code=4)

    # With no record of ccmail's either, the client's key file still shows that something runs.
    box.sh("mv ~/.local/state/ccmail/owners ~/owners")
    assert box.status(mate) == "unknown"
    box.sh("mv ~/owners ~/.local/state/ccmail/owners")

    box.finish_call()
    assert box.json("ccmail wait tester --json")[0]["detail"] == "nine carts"
    reaches(box, "tester", mate, "for the teammate")
    assert (said(box, mate), "for the teammate" in mail_read_by(box, lead)) == ([], False)
    box.sh("pkill -f 'agent-nam[e] tester'")
    until(lambda: box.json("ccmail wait tester --json")[0]["status"] == "stopped", "the teammate's end")


def test_a_pane_that_a_session_started_is_not_that_session(box):
    box.onboard_claude(permissions={"allow": ["Bash(./pane)"]})
    box.write("proj/pane", "#!/bin/sh\ntmux -L own new-session -d 'ccmail whoami 2>~/in-pane; touch ~/ran'\n")
    box.sh("chmod +x pane; ccmail setup claude --yes")
    box.claude("claude", prefix="env -u TMUX")
    box.type("claude", box.script({"shell": "./pane"}))
    until((box.home / "ran").exists, "the command in the pane")
    assert "belongs to no agent session" in (box.home / "in-pane").read_text()
