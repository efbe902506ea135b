import shutil

import pytest

from study import fingerprint


def test_comments_docstrings_and_layout_are_no_part_of_the_code():
    plain = fingerprint.essence(b"def f(x):\n    return x + 1\n")
    assert plain == fingerprint.essence(b'"""Doc."""\ndef f(x):\n  """Why."""\n  return (x\n + 1)  # so\n')
    assert plain != fingerprint.essence(b"def f(x):\n    return x + 2\n")


@pytest.mark.parametrize(
    ("edited", "stale"),
    [
        ("formats/controlled.py", {"pretrain", "probe", "shortcuts"}),
        ("model/encoder.py", {"pretrain", "probe", "task"}),
        ("formats/masking.py", {"pretrain"}),
        ("tasks/finetune.py", {"task"}),
        ("formats/samples.py", set()),
        ("launch/local.py", set()),
    ],
)
def test_an_edit_makes_only_the_steps_that_use_it_stale(edited, stale, workspace, monkeypatch):
    copy = shutil.copytree(fingerprint.PACKAGE, workspace / "study", symlinks=True)
    monkeypatch.setattr(fingerprint, "PACKAGE", copy)

    def hashes():
        return {step: fingerprint.hash_sources(fingerprint._files(step)) for step in fingerprint.USED_BY}

    before = hashes()
    with (copy / edited).open("a") as file:
        file.write("\nCHANGED = True\n")
    assert {step for step, code in hashes().items() if code != before[step]} == stale
