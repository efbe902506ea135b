from pathlib import Path

import pytest

from study.config.resolve import read_params
from study.errors import StudyError
from study.files.yaml_files import read_yaml

LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(60))


def read(text, encoding="utf-8"):
    Path("file.yaml").write_bytes(text.encode(encoding))
    return read_yaml(Path("file.yaml"))


def test_values_mean_what_people_take_them_to_mean():
    content = read("rate: 1e-3\r\nday: 2024-01-02\r\nseed: 010\r\ntime: 1:30\r\ntokens: 2M\r\n", "utf-16")
    assert content == {"rate": 0.001, "day": "2024-01-02", "seed": 10, "time": "1:30", "tokens": "2M"}


def test_on_off_yes_and_no_mean_what_their_setting_takes():
    Path("params.yaml").write_text("corpus: {cased: yes, language: no}\nruntime: {compile: off}")
    assert read_params() == {"corpus.cased": True, "corpus.language": "no", "runtime.compile": "off"}


def test_no_break_spaces_still_indent():
    assert read("a:\n\xa0\xa0b:\xa01") == {"a": {"b": 1}}


def test_a_merge_may_be_overridden():
    assert read("a: &base {x: 1, y: 2}\nb: {<<: *base, y: 3}")["b"] == {"x": 1, "y": 3}


def test_a_file_of_comments_is_empty():
    assert read("# nothing\n") == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a:\n  x: 1\n  y: 2\n  'x': 3\n", "'x' is given twice, on line 2 and on line 4"),
        ("a: &a {x: 1}\nb: {<<: *a, y: 1, y: 2}\n", "'y' is given twice"),
        ("%YAML 1.3\n---\na: 1\n", "cannot be read as YAML"),
        ("a: !!binary aGk=\n", "only plain values"),
        ("a: !!int [1]\n", "line 1"),
        ("a: \x01" + " words" * 50, "control character"),
        ("- a\n- b\n", "expected a mapping"),
        ("a:\n\tb: 1\n", "line 2: YAML takes spaces"),
        ("a: [1, 2\nb: 3\n", "line 2.*from line 1"),
        ("a: 1\n---\nb: 2\n", "line 2"),
        ("a: !!python/object/apply:os.mkdir [made]\n", "only plain values"),
        ("a: !!int many\n", "not a valid int"),
        ("a: &a [*a]\n", "contains itself"),
        ("a: " + "[" * 5000, "nested deeper"),
        (CHAIN, "nested deeper"),
        (LAUGHS, "expands to more"),
        ("a: " + "x" * 600_000, "longer than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_name_the_file_and_the_cause(text, message):
    with pytest.raises(StudyError, match=f"file.yaml.*{message}"):
        read(text)
    assert not Path("made").exists()
