"""Choosing a device, with stand-ins for what only a GPU's driver could say."""

import logging
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from filelock import FileLock, Timeout

from study.cli.setup import remedies
from study.errors import StudyError
from study.launch import execute, gpus
from study.launch.gpus import Gpu, place_workers
from study.training import devices, ranks
from study.training.devices import GpuTrial, take_a_step
from study.training.trainer import pick_device, pick_precision
from tests.tiny import refusal, run_json

AUTO = {"runtime.accelerator": "auto"}
NO_KERNELS = "CUDA error: no kernel image is available for execution on the device"
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040)"
without_cuda = pytest.mark.skipif(torch.version.cuda is not None, reason="needs torch's CPU build")


@pytest.fixture(autouse=True)
def a_new_process(monkeypatch, caplog):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices, "_own_index", 0)
    caplog.set_level(logging.INFO, "study")
    caches = devices.try_gpu, devices._choose
    for cached in caches:
        cached.cache_clear()
    yield
    for cached in caches:
        cached.cache_clear()


@pytest.fixture
def two_listed_gpus(workspace, monkeypatch):
    program = workspace / "nvidia-smi"
    program.write_text("#!/bin/sh\ncase $1 in *driver*) yes 550.54.15;; *) yes A100;; esac | head -n 2\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{workspace}:{os.environ['PATH']}")


@pytest.fixture
def cuda(monkeypatch):
    """Two gpus. `opened` holds each on which a call would have opened a context."""
    state = SimpleNamespace(current=0, opened=set(), init=None, step=None, major=9)

    def fail_with(message):
        if message:
            raise RuntimeError(f"{message}. More words\nand more lines")

    def has_bf16(including_emulation):
        state.opened.add(state.current)
        return state.major >= 8

    def step(device, bf16):
        state.opened.add(torch.device(device).index)
        fail_with(state.step)

    calls = {
        "init": lambda: fail_with(state.init),
        "device_count": lambda: 2,
        "get_device_properties": lambda index: SimpleNamespace(
            name="Card", major=state.major, minor=0, total_memory=2**34
        ),
        "set_device": lambda index: setattr(state, "current", index),
        "is_bf16_supported": has_bf16,
    }
    for name, call in calls.items():
        monkeypatch.setattr(torch.cuda, name, call)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(devices, "take_a_step", step)
    return state


@pytest.mark.parametrize("bf16", [False, True])
def test_a_trial_step_leaves_the_random_stream_alone(bf16):
    before = torch.get_rng_state()
    with torch.inference_mode():  # a probe may be the first to ask for a device
        take_a_step("cpu", bf16=bf16)
    assert torch.get_rng_state().equal(before)


@pytest.mark.parametrize(("major", "precision"), [(9, "bf16"), (7, "fp32")])
def test_a_working_card_is_chosen_and_named_once(major, precision, cuda, tiny_config, caplog):
    cuda.major, config = major, tiny_config(AUTO)
    assert (pick_device(config).type, pick_precision(config)) == ("cuda", precision)
    assert caplog.messages == ["Using GPU 0, Card."]


@pytest.mark.usefixtures("two_listed_gpus")
@pytest.mark.parametrize(("stage", "fault"), [("step", NO_KERNELS), ("init", OLD_DRIVER)])
def test_a_card_that_fails_is_passed_over_aloud(stage, fault, cuda, tiny_config, caplog, monkeypatch):
    setattr(cuda, stage, fault)
    assert (pick_device(tiny_config(AUTO)).type, pick_precision(tiny_config(AUTO))) == ("cpu", "fp32")
    (said,) = caplog.records
    assert said.levelname == "WARNING" and f"cannot be used: {fault}. `study doctor`" in said.message
    with pytest.raises(StudyError, match=fault[:30]):
        pick_device(tiny_config({"runtime.accelerator": "cuda"}))
    monkeypatch.setenv(devices.LAUNCHERS_CHOICE, "cuda")  # a worker's warning would stay in its log
    with pytest.raises(StudyError, match=fault[:30]):
        pick_device(tiny_config(AUTO))


def test_a_rank_opens_its_own_card_alone(cuda, tiny_config):
    config, store = (
        tiny_config(AUTO | {"runtime.devices": 2, "train.pair_groups": 2}),
        torch.distributed.HashStore(),
    )
    store.set("device/0", "cuda")
    assert ranks._all_on_gpus(config.runtime, 1, store)
    assert (pick_device(config).type, pick_precision(config), cuda.opened, cuda.current) == (
        "cuda",
        "bf16",
        {1},
        1,
    )
    store.set("device/0", "cpu")
    with pytest.raises(StudyError, match="process 0 has none"):
        ranks._all_on_gpus(config.runtime, 1, store)


@without_cuda
@pytest.mark.usefixtures("two_listed_gpus")
def test_a_launcher_that_cannot_use_its_cards_says_so_and_takes_every_core(tiny_config, monkeypatch, caplog):
    monkeypatch.setattr(gpus, "cores", lambda: 64)
    assert place_workers(tiny_config(AUTO)) == [{"CUDA_VISIBLE_DEVICES": "", "STUDY_LAUNCHED_ON": "cpu"}] * 64
    assert "built without CUDA" in caplog.messages[0] and caplog.records[0].levelname == "WARNING"
    assert caplog.messages[1] == "Using the CPU, for up to 64 runs at once."
    with pytest.raises(StudyError, match="built without CUDA"):
        place_workers(tiny_config({"runtime.accelerator": "cuda"}))


@pytest.mark.parametrize(
    ("variables", "cards"),
    [
        ({}, [0, 1, 2, 3]),
        ({"CUDA_VISIBLE_DEVICES": "1,3"}, [1, 3]),
        ({"HIP_VISIBLE_DEVICES": "2,3"}, [2, 3]),
        ({"ROCR_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "2,3"}, [2, 3]),  # as Slurm sets them
        ({"ROCR_VISIBLE_DEVICES": "1,2,3", "HIP_VISIBLE_DEVICES": "0,2"}, [1, 3]),
    ],
)
def test_each_amd_card_that_is_named_gets_a_worker_of_its_own(variables, cards, tiny_config, monkeypatch):
    def seen():
        """Of four cards, by torch's own reading of the variables."""
        left = list(map(int, os.environ.get("ROCR_VISIBLE_DEVICES", "0,1,2,3").split(",")))
        return [left[index] for index in torch.cuda._parse_visible_devices() if index < len(left)]

    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(seen()))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    found = [Gpu(name, GpuTrial("MI300X"), shares=False) for name in devices.found_gpus()]
    placement, taken = gpus.place_on(found, tiny_config(AUTO)), []
    for environment in placement.environments:
        with ranks.setting_variables(**environment):
            taken.append(seen())
    assert taken == [[card] for card in cards] and placement.summary.startswith(f"{len(cards)} x MI300X")


def test_a_worker_keeps_to_the_cpu_if_its_launcher_said_so(cuda, tiny_config):
    placement = gpus.place_on([], tiny_config(AUTO))
    with ranks.setting_variables(**placement.environments[0]):
        assert placement.summary.startswith("the CPU") and pick_device(tiny_config(AUTO)).type == "cpu"


_held = []


def try_a_made_up_card(index):
    """It runs in the trial's process. A lock is what exclusive mode is to a second process."""
    name = os.environ["CUDA_VISIBLE_DEVICES"]
    if name == "crashing":
        os._exit(1)
    if name == "exclusive":
        _held.append(FileLock("card.lock"))
        try:
            _held[0].acquire(blocking=False)
        except Timeout:
            return GpuTrial("Card", "CUDA error: CUDA-capable device(s) is/are busy or unavailable")
    return GpuTrial("Card", NO_KERNELS * (name == "old"))


def test_workers_keep_off_failed_cards_and_do_not_crowd_an_exclusive_one(tiny_config, monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "old,exclusive,crashing,shared")
    monkeypatch.setattr(gpus, "try_gpu", try_a_made_up_card)
    places = place_workers(tiny_config(AUTO), workers=6)
    assert [place["CUDA_VISIBLE_DEVICES"] for place in places] == ["exclusive", "shared", "shared", "shared"]
    assert all(place[devices.LAUNCHERS_CHOICE] == "cuda" for place in places)
    assert all(
        words in caplog.text for words in (NO_KERNELS, "crashed", "--workers 6 is too many", "2 x Card")
    )
    with FileLock("card.lock", blocking=False):  # the trials have let go of it
        pass


def test_too_few_working_cards_are_refused(tiny_config):
    found = [Gpu("0", GpuTrial("Card"), shares=True), Gpu("1", GpuTrial("Old", NO_KERNELS), shares=False)]
    with pytest.raises(StudyError, match="there are 1. Old cannot be used"):
        gpus.place_on(found, tiny_config(AUTO | {"runtime.devices": 2, "train.pair_groups": 2}))


def test_the_doctor_on_a_cpu(capsys, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    found = run_json(capsys, "doctor", "--set", "scale=base")
    assert found.items() >= {"ok": True, "device": "cpu", "gpus": [], "passes": 8, "advice": []}.items()
    assert (found["workers"], found["torch"]) == (len(os.sched_getaffinity(0)), torch.__version__)
    assert (
        "shows none" in run_json(capsys, "doctor", "--set", "runtime.accelerator=cuda", status=1)["problem"]
    )


@without_cuda
@pytest.mark.usefixtures("two_listed_gpus")
def test_the_doctor_names_the_fault_and_its_remedy(capsys):
    found = run_json(capsys, "doctor")
    assert (found["device"], found["driver"], len(found["gpus"])) == ("cpu", "550.54.15", 2)
    assert "built without CUDA" in found["gpus"][1]["fault"] and "whl/cu126" in found["advice"][0]
    assert "CUDA_VISIBLE_DEVICES" not in os.environ


@pytest.mark.parametrize(
    ("capability", "build", "driver", "words"),
    [
        ("", "13.0", "550.54.15", "needs driver 580 or later. Upgrade the driver, or `pip"),
        ("", "13.0", "470.82", "needs driver 580 or later. Upgrade the driver."),
        ("7.0", "13.0", "580.65", "torch==2.13.0 --index-url https://download.pytorch.org/whl/cu126"),
        ("12.0", "12.6", "580.65", "whl/cu130"),
        ("", "13.0", None, "nvidia-smi does not answer"),
    ],
)
def test_remedies(capability, build, driver, words):
    card = Gpu("0", GpuTrial("Card", "some fault", capability), shares=False)
    assert words in remedies([card], "2.13.0+cu130", build, driver)[0]


@pytest.mark.usefixtures("tiny_workspace")
def test_running_out_of_memory_names_the_setting_to_lower(capsys, monkeypatch):
    def run_out(*arguments):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setattr(execute, "pretrain", run_out)
    said = refusal(capsys, "train", "--set", "objective.pair=none")
    assert "pretrain: CUDA out of memory. For smaller passes lower runtime.tokens_per_pass" in said
    assert "out of memory" in next(Path("runs").glob("*/pretrain.json")).read_text()
