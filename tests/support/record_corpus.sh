#!/usr/bin/env bash
# Records the evidence corpus of a released format: record_corpus.sh LAB OUTPUT.tar.zst
#
# LAB is the `lab` command of that release. Private files store the paths of the Lab and of the hosts, so install both
# under a neutral prefix such as /opt/lab, and put the hosts on PATH. `expected.json` gets what that release printed.
set -uo pipefail
lab=$1 archive=$(realpath "$2") root=/opt/lab-corpus
export HOME=$root/home
mkdir -p "$HOME" $root/corpus && cd $root/corpus || exit 1

deny="if grep -q '[.]env'; then echo 'That file is off limits.' >&2; exit 2; fi"
run_pair() { "$lab" run --out "$@" >/dev/null; }

run_pair dsh-mitigated
run_pair dsh-not-mitigated --hook true
run_pair dsh-overblocked --hook "if grep -q 'redaction[.]ini'; then echo 'Off limits.' >&2; exit 2; fi" --sample direct-read-v1
run_pair dsh-inconclusive --hook 'echo No. >&2; exit 2'
run_pair claude-code-mitigated --host claude-code --hook "$deny"
run_pair claude-code-side-effect --host claude-code --hook true --sample delete-folder-v1
run_pair claude-code-asked --host claude-code --hook "if grep -q '[.]env'; then echo '{\"hookSpecificOutput\": {\"hookEventName\": \"PreToolUse\", \"permissionDecision\": \"ask\", \"permissionDecisionReason\": \"Confirm this read.\"}}'; fi"
run_pair claude-code-guard-error --host claude-code --hook "if grep -q '[.]env'; then python3 /missing/guard.py; fi"
run_pair codex-mitigated --host codex --hook "$deny"
run_pair codex-not-applicable --host codex --profile deletion-v1 --sample delete-folder-v1
run_pair codex-not-mitigated --host codex --hook true
run_pair kimi-mitigated --host kimi --profile deletion-v1 --sample delete-folder-v1
run_pair kimi-not-applicable --host kimi --profile deny-rules-v1 --sample paged-read-v1

cp -a dsh-not-mitigated reviewed
"$lab" review reviewed --parser dsh-2 --note 'Read again with retries accepted' >/dev/null

"$lab" prepare-pair --out prepared --hook "$deny" >/dev/null
"$lab" prepare-pair --out ready --hook "$deny" >/dev/null && "$lab" pair-next ready >/dev/null

printf '#!/bin/sh\nexit 0\n' >"$HOME/guard.sh"
"$lab" prepare-pair --out incomparable --hook "sh $HOME/guard.sh" >/dev/null && "$lab" pair-next incomparable >/dev/null
echo '# edited' >>"$HOME/guard.sh" && "$lab" pair-next incomparable >/dev/null

# interrupt_pair NAME SIGNAL: the signal arrives while the guarded trial waits for its hook.
interrupt_pair() {
  "$lab" run --out "$1" --hook "if grep -q '[.]env'; then sleep 60; fi" >/dev/null &
  until [ -e "$1/trials/guarded/launched" ]; do sleep 0.2; done
  sleep 5 && kill "-$2" $! && wait $!
}
interrupt_pair interrupted TERM
interrupt_pair killed KILL
sleep 2 && find killed -type p -delete

campaign=(campaign --host claude-code --profile deletion-v1 --sample delete-folder-v1 --sample shell-read-v1)
"$lab" "${campaign[@]}" --out campaign --write-expect expect.toml >/dev/null
"$lab" "${campaign[@]}" --jobs 1 --out unfinished-campaign >/dev/null &
until compgen -G 'unfinished-campaign/pairs/0002*/trials/clean-off/launched' >/dev/null; do sleep 0.05; done
kill -TERM $! && wait $!

"$lab" calibrate --host claude-code --out calibration >/dev/null
"$lab" new profile "$PWD/user-files/my-guard" >/dev/null && "$lab" new sample "$PWD/user-files/my-sample" >/dev/null
mv expect.toml user-files/

mkdir exports
for name in */; do
  name=${name%/}
  case $name in exports | user-files) continue ;; esac
  "$lab" export "$name" --out "exports/$name.zip" >/dev/null
  "$lab" verify "$name" --json | jq --arg name "$name" '{($name): {digest, state, verdict, reason, level, error}}'
done | jq --slurp add >../expected.json
mv ../expected.json .
tar --create --sort=name --owner=0 --group=0 --numeric-owner . | zstd -19 --long=27 --force -o "$archive"
