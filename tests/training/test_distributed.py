"""Real CPU processes, which meet on loopback."""

import contextlib
import json
import multiprocessing
import os
import queue
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

from study.config.schema import RuntimeSettings
from study.errors import StudyError
from study.launch.workers import PRELOAD
from study.training import data, ranks
from study.training.pretrain import build_objective, pretrain
from study.training.ranks import PeerLost, Place, launched_place
from tests.launch.processes import checkpoints, has_ended, sets, start, status_of, wait_until
from tests.tiny import refusal, run_json, write_sweep
from tests.weights import SMOOTH, assert_same_run, weights_in

TWO = {"runtime.devices": 2, "train.pair_groups": 2}
LONG = {"train.tokens": 40_000, "runtime.checkpoint_seconds": 0}
PLUGIN = """
from torch import nn

from study.config.fields import setting
from study.objectives.losses import Loss
from study.objectives.mlm import OBJECTIVE as Masked


class Parity(Masked):
    class Settings:
        weight: float = setting(1.0, "Weight of guessing whether a hidden token's id is odd.")

    def __init__(self, network, config):
        super().__init__(network, config)
        self.head = nn.Linear(network.encoder.shape.hidden_size, 2)
        self.unused = nn.Linear(2, 2)

    def losses(self, encoded):
        odd = encoded.packed.target_ids % 2
        total = nn.functional.cross_entropy(self.head(encoded.at_targets), odd, reduction="sum")
        parity = Loss(total, "predicted_tokens", self.settings.weight)
        return super().losses(encoded) | {"parity_loss": parity}


OBJECTIVE = Parity
"""
OWN_MEAN = """
from study.objectives.mlm import MaskedLM


class OwnMean(MaskedLM):
    def training_step(self, batch, index):
        batch.totals = batch.totals | {"predicted_tokens": len(batch.packed.target_ids) * batch.count}
        return super().training_step(batch, index)


OBJECTIVE = OwnMean
"""


@pytest.fixture(autouse=True)
def no_wandb(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start_nodes(*words, folders=(".", ".")):
    """Two "nodes" of one device, told who they are as torchrun would tell them."""
    shared = {"WORLD_SIZE": 2, "LOCAL_RANK": 0, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    words = ("train", *sets({"runtime.nodes": 2, "train.pair_groups": 2, "probe.boundaries": 0}), *words)
    nodes = []
    for rank, folder in enumerate(folders):
        with contextlib.chdir(folder):
            nodes.append(start(*words, log=f"rank-{rank}.log", RANK=rank, **shared))
    return nodes


def own_weights_in(folder):
    path = Path(folder, "model", "objective.safetensors")
    return load_file(path) if path.exists() else {}


def kill_the_peers(point):
    for peer in multiprocessing.active_children():
        peer.kill()
        peer.join()


@pytest.mark.parametrize(
    "arm",
    [
        {"objective.token": "mlm", "model.pair_head": "segments"},
        {"objective.token": "mlm", "model.pair_head": "cls"},
        {"objective.token": "plm", "model.pair_head": "segments", "objective.pair": "sop"},
        {"objective.token": "plm", "model.pair_head": "cls"},
        {"input.format": "full-sentences"},
    ],
)
@pytest.mark.slow
def test_devices_and_accumulation_match_one_process(arm, tiny_config, tiny_corpus):
    arm = arm | SMOOTH | {"train.pair_groups": 4, "train.tokens": 3000}
    alone = pretrain(tiny_config(arm), tiny_corpus, Path("alone"))
    for name, (devices, accumulate) in {"devices": (2, 1), "accumulation": (1, 4), "both": (2, 2)}.items():
        config = tiny_config(arm | {"runtime.devices": devices, "runtime.accumulate": accumulate})
        shared = pretrain(config, tiny_corpus, Path(name))
        assert_same_run("alone", name)
        assert shared.measures["token_loss"].scores == pytest.approx(
            alone.measures["token_loss"].scores, abs=1e-3
        )
        assert shared.curves == [pytest.approx(point, abs=1e-3) for point in alone.curves]
        assert all(
            shared.details[key] == alone.details[key] for key in ("tokens", "rows", "predicted_tokens")
        )
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("arm", "own_head"),
    [
        ({"objective.token": "clm"}, None),
        ({"objective.token": "clm-then-mlm"}, None),
        ({"objective.token": "rtd"}, "detector.2.weight"),
        ({"objective.pair": "three-way"}, "pair.head.classifier.weight"),
        ({"objective.pair": "contrastive"}, "pair.head.maps"),
        ({"objective.token": "parity", "objective.parity.weight": 3}, "head.weight"),
    ],
    ids=["clm", "clm-then-mlm", "rtd", "three-way", "contrastive", "plugin"],
)
def test_an_objective_takes_the_same_steps_on_two_processes(arm, own_head, tiny_config, tiny_corpus):
    Path("plugins/objectives").mkdir(parents=True)
    Path("plugins/objectives/parity.py").write_text(PLUGIN)
    arm = {"objective.pair": "none", "train.pair_groups": 2, "train.tokens": 3000} | SMOOTH | arm
    alone = pretrain(tiny_config(arm), tiny_corpus, Path("alone"))
    shared = pretrain(tiny_config(arm | TWO), tiny_corpus, Path("shared"))
    assert_same_run("alone", "shared")
    assert shared.curves == [pytest.approx(point, abs=1e-3) for point in alone.curves]
    torch.testing.assert_close(own_weights_in("shared"), own_weights_in("alone"), atol=1e-4, rtol=0)
    if own_head:
        untrained = build_objective(tiny_config(arm), tiny_corpus).get_parameter(own_head)
        assert (own_weights_in("shared")[own_head] - untrained).abs().max() > 1e-3


@pytest.mark.parametrize(
    "arm",
    [
        {"model.dropout": 0.1},
        {"objective.token": "clm", "objective.pair": "none"},
        {"objective.token": "rtd"},
    ],
    ids=["mlm", "clm", "rtd"],
)
def test_two_processes_match_two_micro_batches_bit_for_bit(arm, tiny_config, tiny_corpus):
    """Both add the same two gradients, so this holds for the compact shape and Muon on any processor."""
    arm = arm | {"train.pair_groups": 2, "train.tokens": 3000}
    pretrain(tiny_config(arm | {"runtime.accumulate": 2}), tiny_corpus, Path("alone"))
    pretrain(tiny_config(arm | TWO), tiny_corpus, Path("shared"))
    assert weights_in("alone").equal(weights_in("shared"))


def test_ranks_that_each_take_the_mean_of_their_own_targets_would_be_found(tiny_config, tiny_corpus):
    Path("plugins/objectives").mkdir(parents=True)
    Path("plugins/objectives/own_mean.py").write_text(OWN_MEAN)
    arm = SMOOTH | {"objective.token": "own-mean", "train.pair_groups": 2, "train.tokens": 3000}
    pretrain(tiny_config(arm), tiny_corpus, Path("alone"))
    pretrain(tiny_config(arm | TWO), tiny_corpus, Path("shared"))
    with pytest.raises(AssertionError):
        assert_same_run("alone", "shared")


def test_three_processes_stop_together_and_resume_bit_for_bit(tiny_config, tiny_corpus):
    config, steps = tiny_config({"runtime.devices": 3, "train.pair_groups": 3, "model.dropout": 0.1}), []

    def terminate_everyone(point):
        steps.append(point["step"])
        if point["step"] == 4:
            for process in (*multiprocessing.active_children(), multiprocessing.current_process()):
                os.kill(process.pid, signal.SIGTERM)

    pretrain(config, tiny_corpus, Path("unbroken"))
    with pytest.raises(SystemExit, match="143"):
        pretrain(config, tiny_corpus, Path("stopped"), terminate_everyone)
    assert steps[-1] == 4 and not multiprocessing.active_children()
    pretrain(config, tiny_corpus, Path("stopped"), terminate_everyone)
    assert steps == list(range(1, 11))
    assert weights_in("unbroken").equal(weights_in("stopped"))


def terminate_the_process_group(config, corpus):
    def at_step_four(point):
        if point["step"] == 4:
            (worker,) = multiprocessing.active_children()
            Path("worker.pid").write_text(str(worker.pid))
            subprocess.run(["sh", "-c", "trap '' TERM; kill -TERM 0"], check=True)
            worker.join(1)  # if it dies of that, torch raises here

    os.setpgid(0, 0)
    data.is_worth_a_worker = lambda *arguments: True
    pretrain(config, corpus, Path("stopped"), at_step_four)


def test_a_loaders_worker_outlives_a_signal_to_the_process_group(tiny_config, tiny_corpus):
    config, steps, context = tiny_config(), [], multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOAD)
    process = context.Process(target=terminate_the_process_group, args=(config, tiny_corpus))
    process.start()
    assert status_of(process) == 143
    assert not psutil.pid_exists(int(Path("worker.pid").read_text()))
    pretrain(config, tiny_corpus, Path("unbroken"))
    pretrain(config, tiny_corpus, Path("stopped"), lambda point: steps.append(point["step"]))
    assert steps[0] == 5 and weights_in("unbroken").equal(weights_in("stopped"))


def prune(point):
    raise LookupError("pruned")


@pytest.mark.parametrize(("on_point", "error"), [(kill_the_peers, PeerLost), (prune, LookupError)])
def test_a_failed_run_leaves_its_process_as_it_was(on_point, error, tiny_config, tiny_corpus, monkeypatch):
    """A worker goes on to its next trial."""
    monkeypatch.delenv("OMP_NUM_THREADS")
    with pytest.raises(error):
        pretrain(tiny_config(TWO | {"runtime.threads": 3}), tiny_corpus, Path("run"), on_point)
    assert not torch.distributed.is_initialized() and not multiprocessing.active_children()
    assert not {"RANK", "OMP_NUM_THREADS"} & os.environ.keys()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    assert threads == 3


def test_a_dead_peer_ends_a_process_that_is_stuck(tiny_config, tiny_corpus, monkeypatch):
    statuses = queue.SimpleQueue()
    monkeypatch.setattr(os, "_exit", statuses.put)
    monkeypatch.setattr(ranks, "SECONDS_TO_NOTICE_A_DEATH", 0)

    def hang(point):
        kill_the_peers(point)
        sys.exit(statuses.get(timeout=300))

    with pytest.raises(SystemExit, match="2"):
        pretrain(tiny_config(TWO), tiny_corpus, Path("run"), hang)


@pytest.mark.slow
def test_a_launchers_worker_starts_its_own_peers_on_loopback_and_they_die_with_it(tiny_workspace):
    sweep = write_sweep(Path("two.yaml"), objective__pair=["nsp", "sop"])
    launcher = start("sweep", sweep, "--workers", "1", *sets(TWO | LONG | {"train.tokens": "5M"}))
    wait_until(checkpoints)
    family = psutil.Process(launcher.pid).children(recursive=True)
    listening = [
        (process, each.laddr.ip)
        for process in family
        for each in process.net_connections()
        if each.status == psutil.CONN_LISTEN
    ]
    launcher.kill()
    assert len({process for process, _ in listening}) == 2
    assert {address for _, address in listening} == {"127.0.0.1"}
    wait_until(lambda: all(map(has_ended, family)), 60)


@pytest.mark.slow
def test_two_nodes_under_torchrun_match_one_process(tiny_workspace, capsys):
    words = ["train", "--json", *sets(SMOOTH | {"train.pair_groups": 2, "probe.boundaries": 0})]
    alone = run_json(capsys, *words)
    Path("runs").rename("alone")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    torchrun += [f"--master-port={free_port()}"]
    nodes = [
        subprocess.Popen(
            [*torchrun, f"--node-rank={rank}", "-m", "study", *words, "--set", "runtime.nodes=2"],
            stdout=subprocess.PIPE,
        )
        for rank in range(2)
    ]
    first, second = (node.communicate(timeout=600)[0] for node in nodes)
    assert [node.returncode for node in nodes] == [0, 0] and not second
    assert json.loads(first)["metrics"] == pytest.approx(alone["metrics"], abs=1e-4)
    assert_same_run(alone["run_dir"], Path("alone", Path(alone["run_dir"]).name))


@pytest.mark.parametrize(
    ("victim", "number", "statuses"),
    [
        (0, signal.SIGINT, [130, 0]),
        (1, signal.SIGTERM, [143, 0]),
        (0, signal.SIGKILL, [-9, 2]),
        (1, signal.SIGKILL, [2, -9]),
    ],
)
@pytest.mark.slow
def test_when_one_node_ends_so_does_the_other(victim, number, statuses, tiny_workspace):
    nodes = start_nodes(*sets(LONG | {"train.tokens": "5M"}))
    wait_until(checkpoints)
    os.kill(nodes[victim].pid, number)
    assert list(map(status_of, nodes)) == statuses
    assert not any("Traceback" in path.read_text() for path in Path().glob("rank-*.log"))
    records = [json.loads(path.read_text()) for path in Path("runs").glob("*/pretrain.json")]
    causes = [(each["status"], "was lost" in each["details"]["error"]) for each in records]
    assert checkpoints() and causes == ([("failed", True)] if statuses[0] == 2 else [])


@pytest.mark.slow
def test_nodes_all_leave_when_the_run_diverges_or_is_already_done(tiny_workspace):
    assert list(map(status_of, start_nodes("--set", "train.learning_rate=1e30"))) == [1, 0]
    (record,) = Path("runs").glob("*/pretrain.json")
    assert "Diverged" in json.loads(record.read_text())["details"]["error"]
    for _ in range(2):
        assert list(map(status_of, start_nodes())) == [0, 0]
    assert Path("rank-0.log").read_text().count("Starting pretrain") == 2
    assert "Starting" not in Path("rank-1.log").read_text()


def test_nodes_that_see_different_checkpoints_are_refused(tiny_workspace):
    shutil.copytree(tiny_workspace, "elsewhere")
    nodes = start_nodes(*sets(LONG | {"train.tokens": "5M"}), folders=(".", "elsewhere"))
    wait_until(checkpoints)
    nodes[0].terminate()
    assert list(map(status_of, nodes)) == [143, 0]
    nodes = start_nodes(*sets(LONG | {"train.tokens": "5M"}), folders=(".", "elsewhere"))
    assert list(map(status_of, nodes)) == [2, 2]
    assert "must share one workspace" in Path("rank-0.log").read_text()


def test_several_nodes_need_a_launcher(tiny_workspace, capsys):
    settings = sets({"runtime.nodes": 2, "train.pair_groups": 2})
    for command in (["train"], ["sweep", "pair-objective"]):
        assert "srun or torchrun" in refusal(capsys, *command, *settings)


def test_a_place_comes_from_srun_only_if_the_run_has_several_processes(monkeypatch):
    task = {"JOB_ID": 7, "STEP_ID": 0, "STEP_NUM_TASKS": 2, "PROCID": 1, "LOCALID": 1}
    for name, value in task.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert launched_place(RuntimeSettings(devices=2)) == Place(1, "127.0.0.1", 15_007)
    assert launched_place(RuntimeSettings()) is None
    with pytest.raises(StudyError, match="ask for 4 processes .* process 1 of 2"):
        launched_place(RuntimeSettings(devices=4))
    monkeypatch.setenv("SLURM_LOCALID", "0")
    monkeypatch.setenv("SLURM_STEP_NODELIST", "gpu[07,09]")
    assert launched_place(RuntimeSettings(nodes=2)) == Place(1, "gpu07", 15_007)
