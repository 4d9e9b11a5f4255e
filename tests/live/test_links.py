"""Real agents on two machines, whose only network is a cable between them."""

import json
import shutil
import subprocess

import pytest

from box import BINARIES, until
from test_agents import install, start

DEVBOX = "10.0.0.2"


def as_root(box, script):
    subprocess.run(["nsenter", "-t", box.init, "-m", "-n", "sh", "-ec", script], check=True, env={"PATH": "/bin:/sbin"})


def connect(laptop, devbox):
    cable = ["ip", "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", devbox.init]
    subprocess.run(["nsenter", "-t", laptop.init, "-n", *cable], check=True, env={"PATH": "/bin:/sbin"})
    for box, address in ((laptop, "10.0.0.1"), (devbox, DEVBOX)):
        box.write("passwd", "root:x:0:0::/root:/bin/sh\ndev:x:65534:65534::/home/dev:/bin/bash\n")
        as_root(box, f"ip addr add {address}/24 dev cable; ip link set cable up")
        as_root(box, "mount --bind /home/dev/passwd /etc/passwd")


def link_by_ssh(laptop, devbox):
    for box in (laptop, devbox):
        box.sh("mkdir ~/.ssh && ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519")
    devbox.write(".ssh/authorized_keys", laptop.sh("cat ~/.ssh/id_ed25519.pub"))
    laptop.write(".ssh/known_hosts", f"[{DEVBOX}]:2222 " + devbox.sh("cat ~/.ssh/id_ed25519.pub"))
    laptop.write(".ssh/config", f"Host devbox\nHostName {DEVBOX}\nPort 2222\n")
    # As `cargo install` leaves it: on no PATH that sshd gives.
    devbox.sh("mkdir ~/.cargo && ln -s /home/rig/bin ~/.cargo/bin")
    options = "-f /dev/null -p 2222 -h ~/.ssh/id_ed25519 -o PidFile=none -o StrictModes=no"
    devbox.open("sshd", f"/usr/sbin/sshd -D -e {options}", "Server listening")
    laptop.sh("ccmail link add devbox --as laptop")


def link_by_hub(laptop, devbox):
    for box in (laptop, devbox):
        shutil.copy(BINARIES / "ccmail-nats", box.dir / "bin")
    devbox.open("hub", f"PATH=$PATH:/usr/sbin ccmail link hub ~/hub laptop devbox --listen {DEVBOX}:4222", "is ready")
    devbox.sees("hub", "devbox.invite")
    laptop.sh("ccmail link join -", devbox.sh("cat ~/hub/laptop.invite"))
    devbox.sh("ccmail link join ~/hub/devbox.invite --allow send")


@pytest.mark.parametrize("link", [link_by_ssh, link_by_hub])
def test_claude_asks_a_sandboxed_codex_on_another_host(box, other_box, link):
    laptop, devbox = box, other_box
    connect(laptop, devbox)
    link(laptop, devbox)
    laptop.onboard_claude()
    laptop.sh("ccmail setup claude --yes")
    install(devbox, "codex")
    claude, codex = laptop.claude("claude")["sessionId"], start(devbox, "codex")
    laptop.reachable("claude")
    # The laptop runs no command until the link is back, so that is the work of its session's watcher.
    laptop.sh(f"kill -9 {json.loads(laptop.sh('head -n 1 ~/.claude/mailbox/link---.armed'))['pid']}")
    until(lambda: (devbox.json("ccmail link --json") or [{}])[0].get("state") == "up", "the link")

    laptop.type("claude", laptop.script({"shell": f"ccsend {codex}@devbox --ask 'ready? @@reply CODEX_READY'"}))
    until(lambda: any("CODEX_READY" in request[-1]["text"].split("\n") for request in laptop.requests()), "the answer")
    devbox.idle(codex)

    step = {"shell": "touch ~/outside; ccsend @human@laptop 'from the sandbox' && ./hold"}
    devbox.long_call()
    devbox.type("codex", devbox.script(step))
    devbox.in_call()
    [rung] = until(lambda: laptop.json("ccmail inbox --json"), "the person's mail")
    assert (rung["from"]["id"], rung["from"]["host"]) == (codex, "devbox")

    # Codex is in a tool call, so it cannot have seen this.
    sent = laptop.send(f"{codex}@devbox", "mid-turn words", "--wait --timeout 3", code=4)
    assert not devbox.was_shown("mid-turn words")
    devbox.finish_call()
    assert laptop.json(f"ccmail status {sent['id']} --wait --json")[0]["state"] == "seen"
    assert devbox.was_shown("| mid-turn words") and devbox.was_shown("Read-only file system")
    assert [line["from"]["id"] for line in devbox.json("ccmail log --json")][:2] == [claude, codex]
