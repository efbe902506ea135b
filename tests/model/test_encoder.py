import pytest
import torch

from study.model.encoder import Encoder
from study.model.heads import ClsHead
from study.model.network import shape_of
from study.training.pretrain import build_objective
from tests.tiny import make_config

# By embedding size: all shared, attention shared, feed-forward shared, none shared. With the pooler.
BASE_PARAMETERS = {
    64: (9_681_408, 61_645_056, 35_684_352, 87_648_000),
    128: (11_683_584, 63_647_232, 37_686_528, 89_650_176),
    256: (15_687_936, 67_651_584, 41_690_880, 93_654_528),
    768: (31_114_752, 83_078_400, 57_117_696, 109_081_344),
}


@pytest.mark.parametrize("width", BASE_PARAMETERS)
def test_parameter_counts_at_the_base_scale(width):
    counts = []
    for sharing in ("all", "attention", "ffn", "none"):
        config = make_config({"scale": "base", "model.embedding_size": width, "model.sharing": sharing})
        with torch.device("meta"):
            weights = [*Encoder(shape_of(config, 30_000)).parameters(), *ClsHead(768).pooler.parameters()]
        counts.append(sum(weight.numel() for weight in weights))
    assert tuple(counts) == BASE_PARAMETERS[width]


@pytest.mark.parametrize("shape", ["compact", "classic"])
def test_padding_changes_nothing(shape, tiny_config, tiny_corpus):
    encoder = build_objective(tiny_config({"model.shape": shape}), tiny_corpus).network.encoder
    ids = torch.arange(5, 25)[None]
    padded = encoder(ids, 0 * ids, ids < 17)[:, :12]
    torch.testing.assert_close(padded, encoder(ids[:, :12], 0 * ids[:, :12], ids[:, :12] > 0))


def test_the_compact_shape_has_relative_positions_only(tiny_config, tiny_corpus):
    encoder = build_objective(tiny_config(), tiny_corpus).network.encoder
    ids = torch.arange(5, 25)[None]
    alone = encoder(ids[:, 8:], 0 * ids[:, 8:], ids[:, 8:] > 0)
    torch.testing.assert_close(encoder(ids, 0 * ids, ids >= 13)[:, 8:], alone)
    backwards = encoder(ids[:, 8:].flip(1), 0 * ids[:, 8:], ids[:, 8:] > 0).flip(1)
    assert not torch.allclose(backwards, alone, atol=1e-3)


def test_arms_with_one_seed_start_from_the_same_weights_where_they_can(tiny_config, tiny_corpus):
    def weights(settings):
        return build_objective(tiny_config(settings), tiny_corpus).network.state_dict()

    control, shared = weights({}), weights({"model.sharing": "all", "objective.pair": "none"})
    assert shared.keys() < control.keys() and all(torch.equal(shared[name], control[name]) for name in shared)
    name = "encoder.attentions.0.qkv.weight"
    assert not torch.equal(weights({"seed": 1})[name], control[name])
