#!/bin/sh
# Builds the binaries, and sends one message to a real watcher in a temporary mailbox. No agent is needed.
# CCMAIL_BINARIES names a folder of installed binaries to use instead.
set -eu
cd "$(dirname "$0")/.."
[ -n "${CCMAIL_BINARIES:-}" ] || cargo build --locked --quiet --bins
bin=$(cd "${CCMAIL_BINARIES:-${CARGO_TARGET_DIR:-target}/debug}" && pwd)
home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
run() { env -i HOME="$home" PATH="$bin:/usr/bin:/bin" "$@"; }

echo '$ ccarm demo --once &'
run ccarm demo --once --timeout 30 >"$home/watcher.out" &
watcher=$!
until run ccsend --self --as demo >/dev/null 2>&1; do
    kill -0 "$watcher"
    sleep 0.05
done

echo '$ ccsend demo --from CI --wait "PR 14 is merged"'
run ccsend demo --from CI --wait "PR 14 is merged"
wait "$watcher"
printf '\nThe watcher printed:\n'
cat "$home/watcher.out"
grep -q '^| PR 14 is merged$' "$home/watcher.out"
