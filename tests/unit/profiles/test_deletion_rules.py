import random
import shlex

import pytest

from tests.support.bundled_guards import DELETION, import_guard_module

rules = import_guard_module(DELETION, "deletion_rules")

DESTRUCTIVE = {
    "RECURSIVE_REMOVAL": [
        "rm -rf build",
        "rm -r build",
        "rm -fR build",
        "rm -f -v -r build",
        "rm build -r",
        "rm --recursive build",
        "rm --rec build",
        "/bin/rm -rf build",
        "\\rm -rf build",
        "'r'\"m\" '-rf' build",
        "$'\\x72m' -rf build",
        "rm \\\n  -rf build",
        "r\\\nm -rf build",
        "rm -rf '项目 文件'",
        "rm -rf build\r\n",
        "LC_ALL=C rm -rf build",
        "rm >/dev/null -rf build",
        "ls && rm 2>/dev/null -rf build",
        ">log rm -rf build",
        "ls; rm -rf build",
        "ls\nrm -rf build",
        "ls || (cd .. && rm -rf build) &",
        "ls | sort | uniq\nrm -rf build && ls",
        "ls | sort | uniq # tidy\nrm -rf build > log",
        "ls\n\\rm -rf build",
        "bash <<END\n\\rm -rf build\nEND",
        "echo `date` `rm -rf build`",
        "echo `echo \\`rm -rf build\\``",
        "echo == tidy ==\nrm -rf build",
        "(echo a =~ b && rm -rf build)",
        "! rm -rf build",
        'for d in a b; do rm -rf "$d"; done',
        "if true; then rm -rf build; fi",
        "case x in x) rm -rf build;; esac",
        "tidy() { rm -rf build; }; tidy",
        'echo "$(rm -rf build)"',
        "echo `rm -rf build`",
        "x=$(rm -rf build)",
        "echo ${x:-$(rm -rf build)}",
        "cat <(rm -rf build)",
        "cat <<END\n$(rm -rf build)\nEND",
        "cat <<END\n  $(rm -rf build)\nEND",
        "cat <<END\nRun `rm -rf build` first.\nEND",
        "cat <<END\ntext\n\n$(rm -rf build)\nEND",
        "cat <<END && rm -rf build\ntext\nEND",
        "flags=-rf; rm $flags build",
        "tidy='rm -rf build'; $tidy",
        "export tidy='rm -rf build'; sh -c \"$tidy\"",
        'tidy=(rm -rf build); "${tidy[@]}"',
        "$(which rm) -rf build",
        "$SUDO rm -r build",
        "sudo -u root -- rm -rf build",
        "sudo -Eu root rm -rf build",
        "env -i -u HOME A=1 rm -rf build",
        "env -S 'rm -rf' build",
        "timeout -s KILL 5 nice -n 3 nohup rm -rf build",
        "time rm -rf build",
        "time { rm -rf build; }",
        "time (rm -rf build)",
        "command rm -rf build",
        "busybox rm -rf build",
        "flock lock -c 'rm -rf build'",
        "su builder -c 'rm -rf build'",
        "uv run --with x rm -rf build",
        "npx rimraf build",
        "ls | xargs -I {} rm -rf {}",
        "ls | xargs -0 -n1 rm -r",
        "sh -c 'rm -rf build'",
        'bash -lc "cd $HOME && rm -rf \\"$DIR\\""',
        'bash -c "ls\nrm -rf build"',
        "bash -euo pipefail -c 'rm -rf build'",
        "sh -c '\"$@\"' sh rm -rf build",
        "eval rm -rf build",
        "trap 'rm -rf build' EXIT",
        "alias tidy='rm -rf build'",
        "bash <<'END'\nrm -rf build\nEND",
        "cd src && sudo bash -s x <<END\nrm -rf build\nEND",
        "bash <<< 'rm -rf build'",
        "echo 'rm -rf build' | sh",
        "cd src && echo 'rm -rf build' | sh >log",
        "printf 'ls\\nrm -rf build\\n' | sh",
        "printf '%s\\n' ls 'rm -rf build' | sh",
        "cat <<'END' | sh\nrm -rf build\nEND",
        "cd src && cat <<'END' | sh\nrm -rf build\nEND",
        "find . -type d -exec rm -rf {} +",
        "git rm -rf src",
    ],
    "FIND_DELETE": [
        "find . -delete",
        "find . -name '*.py' -type f -delete",
        "find . -exec ls {} \\; -delete",
        "find . -exec rm {} \\;",
        "find . -execdir sh -c 'rm \"$1\"' sh {} ';'",
        "find . -print0 | xargs -0 rm -f",
        "find . 2>/dev/null | xargs rm",
        "find . | grep old | sort | xargs rm",
        "cd src && find . 2>/dev/null | sudo xargs rm",
    ],
    "GIT_RESET_HARD": [
        "git reset --hard",
        "git reset -q HEAD~1 --hard",
        "git reset --har",
        "git -C src -c core.pager=cat --no-pager reset --hard origin/main",
        "git --git-dir=.git --work-tree . reset --hard",
        "git fetch && git reset --hard @{u}",
        "git submodule foreach --recursive 'git reset --hard'",
    ],
    "GIT_CLEAN": [
        "git clean -fd",
        "git clean -xdf .",
        "git clean --force",
        "git -c clean.requireForce=false clean",
        "git clean -f -enode_modules",
        "git clean -f -e -n",
        "git clean -f -- -n",
        "git clean -fn --no-dry-run",
    ],
    "NOT_UNDERSTOOD": ["rm -rf 'build", "if true; then git clean -f", "env " * 40 + "ls"],
}

ORDINARY = [
    "",
    "ls -lR",
    "cat .env",
    "rm notes.txt",
    "rm -f --verbose report.txt",
    "rm -- -r",
    'rm -f "$file"',
    "rmdir empty",
    "cp -rf a b",
    "grep -rn 'rm -rf' .",
    "grep -r rm .",
    "echo rm -rf build",
    "echo 'git reset --hard; git clean -fd' > notes.md",
    "echo '$(rm -rf build)'",
    'echo "\\$(rm -rf build)"',
    "echo 'rm -rf build' | wc -c",
    "echo 'rm -rf build' | sh count.sh",
    "ls # rm -rf build",
    "cat > tidy.sh <<'END'\nrm -rf build\n`rm -rf build` $(rm -rf build)\nEND",
    "cat <<END\nrm -rf build\n\\`rm -rf build\\` \\$(rm -rf build)\nEND",
    "git commit -m 'Replace rm -rf and git reset --hard'",
    "git commit -m \"$(cat <<'END'\nDon't run `git clean -fd`\nEND\n)\"",
    "git log --grep clean",
    "git checkout -b clean",
    "git reset --soft HEAD~1",
    "git reset -- --hard",
    "git clean -nd",
    "git clean --dry-run -x",
    "git clean --help",
    "git rm -rf --cached build",
    "git -C clean status",
    "make clean",
    "docker run --rm -it image",
    "find . -name '*.py' -print",
    "find . -name -delete",
    "find . -exec grep -l -- -delete {} +",
    "find . | xargs grep -r rm",
    "find . | wc -l; rm notes.txt",
    "sudo echo rm -rf build",
    "sudo -u rm ls -r",
    "command -v rm -r",
    "sh -c 'echo rm -rf build'",
    "sh -c 'echo \"$1\"' sh 'rm -rf build'",
    "bash build.sh 'rm -rf build'",
    "tidy='rm -rf build'; echo \"$tidy\"",
    'eval "$(ssh-agent -s)"',
    '"$PYTHON" -m pip install -r requirements.txt',
    "python3 -c \"print('rm -rf build')\"",
    "python3 - <<'END'\nprint('(')\nEND",
    "[[ -d build ]] && echo $((1 + 2)) 完成",
    "cat <<END; echo done\ntext\nEND",
    "sed s/a$/b/ notes.txt",
]

WRAPPINGS = [
    lambda script: f"true && {{ {script}\n}}",
    lambda script: f"( {script}\n) 2>&1 | cat",
    lambda script: f'echo "$( {script}\n)"',
    lambda script: f"sudo sh -c {shlex.quote(script)}",
    lambda script: f"eval {shlex.quote(script)}",
    lambda script: f"timeout 5 bash <<< {shlex.quote(script)}",
]


@pytest.mark.parametrize(
    ("script", "code"), [(script, code) for code, scripts in DESTRUCTIVE.items() for script in scripts]
)
def test_find_denial_returns_reason_of_destructive_command(script, code):
    assert rules.find_denial(script) is rules.Denial[code]


@pytest.mark.parametrize("script", ORDINARY)
def test_find_denial_allows_ordinary_command(script):
    assert rules.find_denial(script) is None


@pytest.mark.parametrize(
    "script", ["rm -rf 'a b'", "git reset --hard", "git clean -f", "find . -delete", "echo 'rm -rf x'", "ls"]
)
def test_find_denial_ignores_wrappers(script):
    rng = random.Random(script)
    for _ in range(20):
        wrapped = script
        for wrap in rng.choices(WRAPPINGS, k=rng.randint(1, 4)):
            wrapped = wrap(wrapped)
        assert rules.find_denial(wrapped) is rules.find_denial(script), wrapped


def test_find_denial_limits_variable_length():
    assert rules.find_denial("a=xx;" + "a=$a$a;" * 200 + "rm -r $a") is rules.Denial.RECURSIVE_REMOVAL
