"""The parts of the block: each against an outside answer, and all of them together through a whole run."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from analysis.absent import SHAPES
from analysis.migrations import migrate
from study.config.identity import canonical, identity
from study.errors import StudyError
from study.export.modern import modernbert_weights
from study.formats.batches import Batches
from study.launch.checks import check_factor
from study.launch.sweeps import load_sweep
from study.model.encoder import Encoder, FeedForward
from study.model.loading import load_run
from study.model.network import Network, shape_of
from study.model.sizes import training_flops
from study.training.building import build_objective
from study.training.checks import check_objective
from study.training.data import MicroBatches
from tests.probes.builders import jolt, make_run, padded_inputs
from tests.tiny import make_config, run_json, write_sweep

MODERN = {"model.shape": "modern", "model.window": 3}
# With the presets, these hold every value of every part.
BLOCKS = [
    MODERN,
    MODERN | {"model.norm_position": "post", "model.positions": "mixed", "model.sharing": "attention"},
    {"model.ffn": "swiglu", "model.norm": "rms", "model.window": 2, "model.global_every": 0},
    {"model.ffn": "gelu", "model.positions": "learned", "model.bias": False, "model.embedding_size": 8},
    {"model.shape": "classic", "model.ffn": "relu", "model.norm": "rms", "model.positions": "rotary"},
]


def shape(settings, vocabulary=60):
    return shape_of(make_config({"model.hidden_size": 16} | settings), vocabulary)


def count(module):
    return sum(weight.numel() for weight in module.parameters())


@torch.no_grad()
def test_the_modern_shape_is_modernbert_with_all_of_its_defaults():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 4, "intermediate_size": 43}
    tokens = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")}
    theirs = transformers.ModernBertForMaskedLM(
        transformers.ModernBertConfig(vocab_size=60, **sizes, **tokens)
    )
    ours = Network(shape({"model.shape": "modern", "model.layers": 4}), None).eval()
    jolt(ours).double()  # in float32, rounding alone reaches the tolerance
    weights = modernbert_weights(ours.state_dict())
    theirs.double().eval().load_state_dict(weights | {"decoder.weight": ours.words})
    ids = torch.randint(60, (2, 150), generator=torch.Generator().manual_seed(0))  # longer than the window
    real = torch.arange(150) < torch.tensor([[150], [70]])
    states = ours.encoder(ids, ids % 2, real)
    torch.testing.assert_close(states[real], theirs.model(ids, real)[0][real], atol=1e-5, rtol=1e-4)
    logits = ours.token_head(states, ours.words)
    torch.testing.assert_close(logits[real], theirs(ids, real).logits[real].float(), atol=1e-5, rtol=1e-4)
    assert count(ours) == count(theirs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_swiglu_after_rmsnorm_follows_their_formulas(dtype):
    block = FeedForward(shape({"model.ffn": "swiglu", "model.norm": "rms", "model.bias": False}))
    jolt(block)
    x = (3 + torch.randn(5, 16, generator=torch.Generator().manual_seed(0))).to(dtype)
    normed = block.norm.weight * x / x.float().square().mean(1, keepdim=True).sqrt()
    first, second = block.up.weight.chunk(2)
    inner = functional.silu(normed @ first.T) * (normed @ second.T)
    torch.testing.assert_close(block(x), x + inner @ block.down.weight.T)


@pytest.mark.parametrize("width", [16, 64, 256, 512, 768])
def test_a_gated_block_has_the_parameters_of_a_plain_one(width):
    with torch.device("meta"):
        plain, gated = (
            count(FeedForward(shape({"model.ffn": ffn, "model.hidden_size": width, "model.bias": False})))
            for ffn in ("gelu", "geglu")
        )
    assert gated == pytest.approx(plain, rel=0.01)


@pytest.mark.parametrize(("global_every", "reach"), [(0, 6), (3, 19), (1, 19)])
@torch.no_grad()
def test_a_token_is_heard_as_far_as_the_windows_add_up(global_every, reach):
    local = {"model.window": 3, "model.global_every": global_every, "model.positions": "rotary"}
    encoder, ids = Encoder(shape(local)), torch.arange(20)[None]
    before, after = (encoder(each, 0 * ids, ids >= 0)[0] for each in (ids, ids + (ids == 0) * 30))
    assert (before != after).any(1).tolist() == [place <= reach for place in range(20)]


def test_a_part_leaves_the_first_weights_of_the_others_alone(tiny_config, tiny_corpus):
    control = build_objective(tiny_config(), tiny_corpus).network.state_dict()
    for part, value in (SHAPES["classic"] | {"model.norm": "rms", "model.bias": False}).items():
        arm = build_objective(tiny_config({part: value}), tiny_corpus).network.state_dict()
        assert all(torch.equal(arm[name], control[name]) for name in arm.keys() & control.keys()), part


@pytest.mark.parametrize("block", BLOCKS)
def test_every_objective_trains_every_weight_and_leaks_nothing(block, tiny_config, tiny_corpus):
    for token, pair in [("plm", "sop"), ("clm", "contrastive"), ("rtd", "nsp")]:
        config = tiny_config(block | {"objective.token": token, "objective.pair": pair})
        objective = build_objective(config, tiny_corpus)
        objective.training_step(MicroBatches(objective, Batches(config, tiny_corpus))[0], 0)[
            "loss"
        ].backward()
        assert all(weight.grad.isfinite().all() for weight in objective.parameters())
    check_objective(tiny_config(block | {"objective.token": "plm"}), tiny_corpus)


@pytest.mark.parametrize(
    ("block", "model_class"),
    [
        (MODERN, "ModernBertModel"),
        (MODERN | {"model.ffn": "swiglu", "model.bias": True, "model.window": 0}, "ModernBertModel"),
        (SHAPES["classic"], "BertModel"),
        *((block, "AblationModel") for block in BLOCKS[1:4]),
    ],
)
@torch.no_grad()
def test_a_block_is_saved_and_exported_as_it_was_trained(capsys, block, model_class):
    run = make_run(block)
    done = run_json(capsys, "export", str(run), "out")
    loaded = transformers.AutoModel.from_pretrained("out", trust_remote_code=done["trust_remote_code"])
    inputs, encoder = padded_inputs(), load_run(Path(run)).encoder
    real = inputs["attention_mask"].bool()
    assert type(loaded).__name__ == model_class and count(loaded) >= count(encoder)
    assert all(getattr(encoder.shape, key[6:], value) == value for key, value in block.items())
    torch.testing.assert_close(loaded(**inputs).last_hidden_state[real], encoder(**inputs)[real])


@pytest.mark.parametrize("block", BLOCKS)
def test_the_flops_are_torchs_count_and_the_pairs_that_attend(block):
    made, length = shape(block | {"model.layers": 4}), 20
    encoder, ids = Encoder(made), torch.arange(length)[None]
    with FlopCounterMode(display=False) as counter:
        encoder(ids, 0 * ids, ids >= 0)
    linear = sum(
        counter.get_flop_counts()["Global"].get(op, 0) for op in (torch.ops.aten.mm, torch.ops.aten.addmm)
    )
    distances = np.abs(np.subtract.outer(range(length), range(length)))
    pairs = sum((distances <= (made.window_at(layer) or length)).sum() for layer in range(4))
    counts = {"tokens": length, "predicted_tokens": 0, "squared_lengths": length**2}
    found = training_flops(vars(made), counts, two_streams=False, whole_rows=True)
    assert found == 3 * (linear + 4 * 16 * pairs)


def test_a_shapes_own_parts_leave_its_name_alone_and_any_other_changes_it():
    def name(settings):
        return identity(canonical(make_config(settings)))

    names = set()
    for preset, parts in SHAPES.items():
        assert name({"model.shape": preset} | parts) == name({"model.shape": preset})
        for ffn, window in itertools.product(("relu", "gelu", "geglu"), (0, 64)):
            names.add(name({"model.shape": preset, "model.ffn": ffn, "model.window": window}))
    assert len(names) == 18


@pytest.mark.parametrize("settings", [{}, {"scale": "base"}, {"objective.token": "clm"}, {"train.decay": 0}])
def test_a_record_from_before_the_parts_reads_as_a_new_one(settings):
    today = canonical(make_config(settings))
    newer = {*SHAPES["modern"], "masking.final_rate", "train.decay_shape"}
    before = {key: value for key, value in today.items() if key not in newer}
    assert migrate({"measures": {}, "settings": before})["settings"] == today


@pytest.mark.parametrize(
    "parameters",
    [
        {"model__window": [0, 47]},
        {"model__window": 100, "model__norm": ["layer", "rms"]},
        {"model__window": [0, 64], "model__shape": "modern"},
        {"model__window": [0, 8], "model__layers": 1},
        {"model__window": [4, 8], "model__global_every": 1},
        {"model__global_every": [2, 3], "model__layers": 4},
        {"model__global_every": [2, 3], "model__window": 8},
        {"train__decay_shape": ["linear", "cosine"], "train__decay": 0},
        {"masking__final_rate": [0, 0.15]},
        {"masking__final_rate": [0, 0.3], "objective__token": "clm"},
    ],
)
def test_a_part_that_changes_nothing_is_refused(parameters, tiny_workspace, tiny_settings):
    with pytest.raises(StudyError, match="changes nothing"):
        check_factor(load_sweep(write_sweep(Path("idle.yaml"), **parameters), tiny_settings, {}))


def test_a_shape_is_one_factor_and_so_is_each_part(tiny_workspace, tiny_settings):
    def changed(**parameters):
        (keys,) = load_sweep(write_sweep(Path("one.yaml"), **parameters), tiny_settings, {}).changes.values()
        return [key.removeprefix("model.") for key in keys]

    assert changed(model__shape=["compact", "classic"]) == ["ffn", "norm_position", "positions", "shape"]
    assert changed(model__shape=["compact", "classic"], model__ffn="gelu") == [
        "norm_position",
        "positions",
        "shape",
    ]
    assert changed(model__shape="modern", model__ffn=["geglu", "gelu"]) == ["ffn"]
    assert changed(model__global_every=[1, 2], model__window=8) == ["global_every"]
