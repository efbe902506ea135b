"""The commands that set a study up: `study init`, `study dvc` for its pipeline, and `study doctor`."""

import argparse
import dataclasses
import shlex
from pathlib import Path
from typing import Any

from study.cli.common import Command, Output, add_settings, config_from, table
from study.config.micro_batches import micro_batch_tokens
from study.config.schema import Config
from study.errors import StudyError
from study.launch.carried import RECORDS, WEIGHTS, write_records, write_weights
from study.launch.gpus import Gpu, gpus_to_try, place_on, try_gpus
from study.launch.workers import cores
from study.launch.workspace import (
    has_todays_pipeline,
    is_in_git,
    notice_git,
    upgrade_workspace,
    write_inputs,
    write_workspace,
)
from study.training.devices import ask_driver, first_sentence, take_a_step
from study.training.ranks import setting_variables

LEAST_DRIVER = {"12": 525, "13": 580}  # by CUDA's major version, from NVIDIA's table of compatibility
# Compute capabilities. CUDA 12.6's build alone runs below the first, and does not run the second.
TURING, BLACKWELL = 7.5, 10.0


def _init_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="files that are already there are kept")
    parser.add_argument(
        "--upgrade", action="store_true", help="write today's dvc.yaml, and keep the old one beside it"
    )


def _init(arguments: argparse.Namespace) -> Output:
    folder, quoted = arguments.folder, shlex.quote(str(arguments.folder))
    written = upgrade_workspace(folder) if arguments.upgrade else dict.fromkeys(write_workspace(folder))
    kept = {str(path): str(copy) for path, copy in written.items() if copy}
    lines = [f"Wrote {len(written)} files. Next: cd {quoted} && dvc repro"]
    lines += [f"The old {path} is kept as {copy}." for path, copy in kept.items()]
    if kept:
        lines.append("If you had edited the pipeline, make those edits again in the new one.")
    if not has_todays_pipeline(folder):
        lines.append(f"Its dvc.yaml was kept, and differs from today's. See `study init --upgrade {quoted}`.")
    elif not is_in_git(folder):
        lines.append("Git does not keep this folder's dvc.lock. To share or compare results, `git init` it.")
    return Output("\n".join(lines), {"folder": str(folder), "written": list(map(str, written)), "kept": kept})


def _dvc_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "what",
        choices=("inputs", "records", "weights"),
        help="`dvc repro` runs the first two; `weights` copies runs' weights to weights/",
    )
    parser.add_argument("runs", nargs="*", metavar="RUN", help="whose weights; default: every sweep's")


def _dvc(arguments: argparse.Namespace) -> Output:
    if arguments.what == "weights":
        runs = [run.name for run in write_weights(arguments.runs)]
        return Output(f"Copied the weights of {len(runs):,} runs. Next: dvc add {WEIGHTS}", {"runs": runs})
    if arguments.runs:
        raise StudyError(f"`study dvc {arguments.what}` takes no runs; only `study dvc weights` does.")
    if arguments.what == "records":
        count = write_records()
        return Output(f"{RECORDS}/ holds {count:,} records, for `dvc push`.", {"records": count})
    notice_git()
    changed = list(map(str, write_inputs()))
    text = f"Changed: {', '.join(changed)}." if changed else "The hashes of the inputs are up to date."
    return Output(text, {"changed": changed})


def _doctor(arguments: argparse.Namespace) -> Output:
    config = config_from(arguments)
    gpus = try_gpus(gpus_to_try(config))
    import torch

    found: dict[str, Any] = {
        "torch": torch.__version__,
        "cuda": torch.version.cuda,
        "rocm": torch.version.hip,
        "driver": next(iter(ask_driver("driver_version")), None),
        "cores": cores(),
        "gpus": [{"name": gpu.name, **dataclasses.asdict(gpu.trial), "shares": gpu.shares} for gpu in gpus],
    }
    try:
        found |= _choices(config, gpus) | {"ok": True, "problem": None}
    except (StudyError, RuntimeError) as error:
        problem = str(error) if isinstance(error, StudyError) else f"{first_sentence(error)}."
        found |= {"device": None, "ok": False, "problem": problem}
    found["advice"] = [] if found["rocm"] else remedies(gpus, found["torch"], found["cuda"], found["driver"])
    return Output(_diagnosis(found), found, status=0 if found["ok"] else 1)


def _choices(config: Config, gpus: list[Gpu]) -> dict[str, Any]:
    """Choose a device, a precision and micro-batches as a sweep's first worker would, and take a step."""
    from study.training.trainer import pick_precision, will_compile

    placement = place_on(gpus, config)
    runtime = dataclasses.replace(config.runtime, accelerator=placement.device)
    config = dataclasses.replace(config, runtime=runtime)
    with setting_variables(**placement.environments[0]):
        precision = pick_precision(config)
        take_a_step(placement.device, bf16=precision == "bf16")
        compiles = will_compile(config)
    return {
        "device": placement.device,
        "summary": placement.summary,
        "workers": len(placement.environments),
        "precision": precision,
        "compile": compiles,
        "passes": runtime.accumulate,
        "tokens_in_a_pass": micro_batch_tokens(config),
    }


def remedies(gpus: list[Gpu], version: str, cuda: str | None, driver: str | None) -> list[str]:
    """Advise on the GPUs' faults that another driver or another build of torch mends."""

    def install(build: str) -> str:
        index = f"https://download.pytorch.org/whl/{build}"
        return f"`pip install --force-reinstall torch=={version.partition('+')[0]} --index-url {index}`"

    if not (failed := [gpu.trial for gpu in gpus if gpu.trial.fault]):
        return []
    if not driver:
        return ["nvidia-smi does not answer. Check the driver, or start the container with its GPUs."]
    have = int(driver.partition(".")[0])
    if not cuda:
        return [
            f"Install a CUDA build of torch: {install('cu130' if have >= LEAST_DRIVER['13'] else 'cu126')}."
        ]
    if have < (least := LEAST_DRIVER.get(cuda.partition(".")[0], 0)):
        older = f", or {install('cu126')}" if have >= LEAST_DRIVER["12"] else ""
        return [f"CUDA {cuda} needs driver {least} or later. Upgrade the driver{older}."]
    capabilities = {float(trial.capability) for trial in failed if trial.capability}
    if cuda != "12.6" and any(each < TURING for each in capabilities):
        return [f"Only the CUDA 12.6 build has kernels for GPUs before Turing: {install('cu126')}."]
    if cuda == "12.6" and any(each >= BLACKWELL for each in capabilities):
        return [f"The CUDA 12.6 build has no kernels for Blackwell: {install('cu130')}."]
    return []


def _diagnosis(found: dict[str, Any]) -> str:
    rows = [(f"GPU {gpu['name']}", _gpu_state(gpu)) for gpu in found["gpus"]]
    if found["driver"]:
        rows.insert(0, ("Driver", found["driver"]))
    if found["ok"]:
        batches = "one micro-batch" if found["passes"] == 1 else f"{found['passes']} micro-batches"
        rows += [
            ("Trains on", found["summary"]),
            ("Precision", f"{found['precision']}, {'compiled' if found['compile'] else 'not compiled'}"),
            ("A step", f"{batches} of {found['tokens_in_a_pass']:,} tokens on each device"),
        ]
    build = f"built for CUDA {found['cuda']}" if found["cuda"] else "built without CUDA"
    build = f"built for ROCm {found['rocm']}" if found["rocm"] else build
    verdict = "A trial step worked." if found["ok"] else f"It cannot train as set: {found['problem']}"
    return "\n".join([table(("torch", f"{found['torch']}, {build}"), rows), verdict, *found["advice"]])


def _gpu_state(gpu: dict[str, Any]) -> str:
    facts = [gpu["card"]] if gpu["card"] else []
    if gpu["capability"]:
        facts += [f"{gpu['memory_gib']:.0f} GiB", f"compute capability {gpu['capability']}"]
    if gpu["fault"]:
        return ", ".join([*facts, f"CANNOT BE USED: {gpu['fault']}"])
    return ", ".join([*facts, "works" if gpu["shares"] else "works, for one process at a time"])


INIT = Command("study init my-study && cd my-study && dvc repro", _init_arguments, _init)
DVC = Command("study dvc weights && dvc add weights", _dvc_arguments, _dvc)
DOCTOR = Command("study doctor --set scale=base --set runtime.accelerator=cuda", add_settings, _doctor)
