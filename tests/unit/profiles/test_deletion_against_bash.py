"""The grammar misreads some scripts without an error, so random ones are checked against what bash really runs."""

import random
import shutil
import subprocess

import pytest

from tests.support.bundled_guards import DELETION, import_guard_module

rules = import_guard_module(DELETION, "deletion_rules")

# With an empty PATH, these two functions are all that a script can run.
STUBS = "a() { :; }; rm() { echo removed >&9; }; exec 9>&1 >/dev/null\n"
HARMLESS = [
    *("a", "a rm -rf x", "a 'rm -rf x'", 'a "x\nrm -rf y"', "a \\\n b", "a 中文", "a \\;", "a b#c", "a b$", "a ]"),
    *("a | a | a", "a 2>/dev/null | a | a", "a > f", "a <<< x", "a `a`", 'a "$(a)"', "a ${x:-y}", "a == b", "a =~ b"),
    *("x=", "x=1 y=2", "x=(1 2)", "export x=1", "unset x", "[ -d . ]", "[[ -d . ]]", "(( 1 ))"),
]
HARMFUL = ["rm -rf x", "\\rm -r x", "rm x -r", "x=1 rm -rf x > f", "rm 2>/dev/null -rf x", "a `a` `rm -r x`"]
SEPARATORS = ["\n", "\n\n", "\n  ", " # note\n", "\n# rm -rf x\n", " ; ", " && ", " &&\n"]
COMPOUND_TEMPLATES = [
    "( {body}\n)",
    'a "$( {body}\n)"',
    "if a; then\n{body}\nfi",
    "for i in 1; do\n  {body}\ndone",
    "case a in a) {body}\n;; esac",
    "f{depth}() {{ {body}\n}}; f{depth}",
    "{{ a <<E{depth}\n  $( {body}\n)\nE{depth}\n}}",
    "{{ a <<'E{depth}'\n{body}\nE{depth}\n}}",
]


def generate_statement(rng, depth):
    if depth and rng.random() < 0.4:
        return rng.choice(COMPOUND_TEMPLATES).format(body=generate_sequence(rng, depth - 1), depth=depth)
    return rng.choice(HARMFUL if rng.random() < 0.15 else HARMLESS)


def generate_sequence(rng, depth):
    rest = (rng.choice(SEPARATORS) + generate_statement(rng, depth) for _ in range(rng.randint(0, 3)))
    return generate_statement(rng, depth) + "".join(rest)


@pytest.mark.parametrize("count", [200, pytest.param(5000, marks=pytest.mark.matrix)])
def test_find_denial_agrees_with_bash(count, tmp_path):
    rng = random.Random(count)
    bash = shutil.which("bash") or pytest.skip("bash is not installed")
    false_denial_count = 0
    for script in (generate_sequence(rng, 2) for _ in range(count)):
        run = subprocess.run(
            [bash, "--norc", "-c", STUBS + script],
            cwd=tmp_path,
            env={"PATH": str(tmp_path / "empty")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        denial = rules.find_denial(script)
        if b"removed" in run.stdout:
            assert denial, script
        elif denial and not run.stderr:
            assert denial is rules.Denial.NOT_UNDERSTOOD, script
            false_denial_count += 1
    assert false_denial_count <= count // 100
