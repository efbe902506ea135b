from types import SimpleNamespace

import pytest

from study.launch import progress
from study.runs import Job, plan_run


@pytest.mark.parametrize(("resumed_at", "minutes_left"), [(0.0, 86), (0.5, 51)])
def test_the_time_remaining_does_not_take_resumed_work_for_speed(
    tiny_config, tiny_corpus, monkeypatch, capsys, resumed_at, minutes_left
):
    """A pretraining takes 35 minutes and a job 50. Of 100, 14 pass, and resuming halfway saves 35."""
    clock = SimpleNamespace(minutes=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: 60 * clock.minutes))
    jobs = [Job(str(seed), [plan_run(tiny_config({"seed": seed}), tiny_corpus)]) for seed in (0, 1)]
    tokens = jobs[0].config.train.tokens
    launch = progress.LaunchProgress(jobs)
    for job in jobs:
        launch.trained(job, resumed_at * tokens)
    clock.minutes = 14
    launch.trained(jobs[0], (resumed_at + 0.4) * tokens)
    assert f"about {minutes_left} min remaining" in capsys.readouterr().err
