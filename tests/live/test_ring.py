"""One message's way through every agent."""

from itertools import pairwise

from box import until
from test_agents import install, settled, start

RING = ["claude", "codex", "pi", "opencode", "gemini", "copilot", "qwen", "kilo"]


def test_mail_goes_round_a_ring_of_all_eight_agents_once_the_user_accepts_that(box):
    box.onboard_claude()
    box.sh("ccmail setup claude --yes")
    box.claude("claude")
    sessions = [box.reachable("claude")]
    for agent in RING[1:]:
        install(box, agent, "--gemini-idle-wake --accept-in-bypass")
        sessions.append(start(box, agent))
        settled(box, agent, sessions[-1])
    hops = list(pairwise([*sessions, sessions[0]]))

    # Each body plays the script that sends the next. The quotes keep a command's echo from playing it too.
    body = "the ring is closed"
    for _, to in reversed(hops):
        split = body.replace("@@", "@''@")
        body = box.script({"shell": f"ccsend {to} '{split}'"})
    box.type("claude", body)

    log = lambda: box.json("ccmail log --json")
    until(lambda: [line["state"] for line in log()] == ["seen"] * len(RING), "a receipt for every hop", 300)
    assert [(line["from"]["id"], line["to"]) for line in log()] == hops
    assert [line["from"]["agent"] for line in log()] == RING
    assert box.shown("| the ring is closed").count("| the ring is closed") == 1
