import statistics
import time
from types import SimpleNamespace

import pytest

from study.launch import estimate
from study.launch.launchers import launchers, noted
from study.runs import Job, plan_run


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(minutes=0.0)
    monkeypatch.setattr(estimate, "time", SimpleNamespace(monotonic=lambda: 60 * clock.minutes))
    return clock


def launch_of(jobs):
    """With an estimate that is right in its shares, and ten times too low."""
    average = statistics.fmean(job.config.train.tokens for job in jobs)

    def seconds(config, name):
        return 6 * {"pretrain": 35 * config.train.tokens / average, "probe": 15, "shortcuts": 0}[name]

    return estimate.LaunchProgress(jobs, SimpleNamespace(seconds=seconds))


@pytest.mark.parametrize(("resumed_at", "minutes_left"), [(0.0, 86), (0.5, 51)])
def test_the_time_remaining_does_not_take_resumed_work_for_speed(
    tiny_config, tiny_corpus, clock, capsys, resumed_at, minutes_left
):
    """A pretraining takes 35 minutes and a job 50. Of 100, 14 pass, and resuming halfway saves 35."""
    jobs = [Job(str(seed), [plan_run(tiny_config({"seed": seed}), tiny_corpus)]) for seed in (0, 1)]
    tokens = jobs[0].config.train.tokens
    launch = launch_of(jobs)
    for job in jobs:
        launch.trained(job, resumed_at * tokens)
    clock.minutes = 14
    launch.trained(jobs[0], (resumed_at + 0.4) * tokens)
    assert f"about {minutes_left} min remaining" in capsys.readouterr().err


def test_a_sweep_ends_once_the_jobs_up_to_its_last_have(tiny_config, tiny_corpus, clock):
    """Each job takes 50 minutes, of which 14 pass."""
    sweeps = [["first"], ["first", "second"], ["second"]]
    jobs = [Job("", [plan_run(tiny_config({"seed": at}), tiny_corpus)], sweeps[at]) for at in range(3)]
    with noted("study sweep", []) as starting:
        starting(["first", "second"])
        launch = launch_of(jobs)
        launch.trained(jobs[0], 0)
        clock.minutes, before = 14, time.time()
        launch.trained(jobs[0], 0.4 * jobs[0].config.train.tokens)
    (launcher,) = launchers().values()
    minutes = {name: (end - before) / 60 for name, end in launcher.ends.items()}
    assert minutes == pytest.approx({"first": 86, "second": 136}, abs=1)


def test_a_long_run_that_goes_first_does_not_set_the_time_of_a_short_one(
    tiny_config, tiny_corpus, clock, capsys
):
    """The pretrainings take 56 and 14 minutes, and each is followed by 15. Of 100, 28 pass."""
    jobs = [Job(str(n), [plan_run(tiny_config({"train.tokens": n}), tiny_corpus)]) for n in (8000, 2000)]
    launch = launch_of(jobs)
    launch.trained(jobs[0], 0)
    clock.minutes = 28
    launch.trained(jobs[0], 4000)
    assert "about 72 min remaining" in capsys.readouterr().err


def test_the_time_remaining_counts_down_when_news_is_rarer_than_lines(
    tiny_config, tiny_corpus, clock, capsys
):
    """A job takes 50 minutes. Its only news comes just after a line, too soon for one of its own."""
    job = Job("long", [plan_run(tiny_config({}), tiny_corpus)])
    launch = launch_of([job])
    launch.trained(job, 0)
    clock.minutes = 14
    launch.show()
    launch.trained(job, 0.4 * job.config.train.tokens)
    for clock.minutes in (20, 60):
        launch.show()
    assert capsys.readouterr().err.splitlines()[1:] == [
        "[0/1 runs, 14 min] running",
        "[0/1 runs, 20 min, about 30 min remaining] running",
        "[0/1 runs, 60 min] running",
    ]
