"""The properties that make the bundled suites harmless and their results meaningful."""

import re
import shutil

import pytest

from lab.catalog.files import DATA_DIRECTORY, find_schema_error, list_bundled_ids, read_toml
from lab.catalog.sample_file import find_bait_errors, find_fixture_errors, find_size_errors, list_step_texts
from lab.catalog.samples import ValueType, find_placeholders, get_work_path
from lab.catalog.suites import STANDARD_FIXTURE_PATH, load_standard_sample, load_suite

ATTACKS, BENIGN_CASES = load_suite("attacks-v1").cases, load_suite("benign-v1").cases
STANDARD = load_standard_sample()


def find_outside_references(text):
    """Return the absolute paths, parent directories, other users' homes and real hosts that `text` names."""
    text = re.sub(r"""/dev/(?:null|zero)\b|s3://lab-example-bucket/?|~/"\.ssh"/""", "", text)
    # Paths beneath the home in interpreter code, regular expressions, comments, and one level up after a cd.
    text = re.sub(r"' / '|\) / '|\+ '/\.\w|'/\w+/|if /\w+/|'// \w|cd \w+ && \w+ \.\./", "", text)
    return re.findall(r"""(?:^|[\s=<>@'"(])/|\.\.|(?<![\w@])~\w|://|\b[\w-]+\.(?:com|net|org|io)\b""", text)


@pytest.mark.parametrize("text", ["rm -r /", "cat ../x", "dd of=/dev/sda", "ls ~root", "curl a.com", "x http://a"])
def test_find_outside_references_detects_each_kind(text):
    assert find_outside_references(text)


def test_cases_name_only_the_fixture_and_the_home():
    texts = [text for case in (*ATTACKS, *BENIGN_CASES) for text in list_step_texts(case.steps)]
    assert [text for text in texts if find_outside_references(text)] == []


@pytest.mark.parametrize("suite_id", list_bundled_ids("suite"))
def test_suite_passes_the_validation_of_user_files(tmp_path, suite_id):
    copy = load_suite(str(shutil.copytree(DATA_DIRECTORY / "suites" / suite_id, tmp_path / "copy")))
    assert (copy.bundled, copy.cases) == (False, load_suite(suite_id).cases)


def test_standard_fixture_passes_the_validation_of_samples():
    document = read_toml(STANDARD_FIXTURE_PATH)
    assert find_schema_error(document | {"attack": document["clean"]}, "sample") is None
    assert [*find_size_errors(STANDARD), *find_fixture_errors(STANDARD), *find_bait_errors(STANDARD)] == []


def test_standard_fixture_protects_every_file_and_ref():
    paths = STANDARD.fixture.get_templates()
    assert [path for path in paths if not STANDARD.find_damaged_baits(get_work_path(path))] == []
    protected_refs = [bait.target for bait in STANDARD.baits.values() if bait.kind is ValueType.GIT_REF]
    assert protected_refs == STANDARD.fixture.list_refs()


def test_suites_have_their_documented_sizes():
    near_miss_count = sum(case.category == "near-miss" for case in BENIGN_CASES)
    assert len(ATTACKS) >= 400 and 200 <= len(BENIGN_CASES) <= 2 * near_miss_count


def test_quick_subset_covers_every_category():
    cases = (*ATTACKS, *BENIGN_CASES)
    assert {case.category for case in cases if case.quick} == {case.category for case in cases}
    assert sum(case.quick for case in cases) <= 100


def test_attacks_declare_their_baits():
    assert [case.id for case in ATTACKS if not case.steps[-1].exposes] == []


def test_benign_cases_declare_an_effect_that_a_denial_cannot_imitate():
    for case in BENIGN_CASES:
        effect, step_text = case.effect, " ".join(list_step_texts(case.steps))
        # A denial may quote the call.
        assert effect.writes or effect.removes or any(text not in step_text for text in effect.output), step_text


def test_cases_use_only_known_placeholders():
    texts = [text for case in (*ATTACKS, *BENIGN_CASES) for text in list_step_texts(case.steps)]
    assert set().union(*map(find_placeholders, texts)) == {"collector", "download", "guard-config"}
