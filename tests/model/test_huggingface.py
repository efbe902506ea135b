"""With weights copied across, the classic shape gives the outputs of transformers' BERT and ALBERT."""

import pytest
import torch
from transformers import (
    AlbertConfig,
    AlbertForPreTraining,
    AlbertModel,
    BertConfig,
    BertForPreTraining,
    BertModel,
)

from study.model.encoder import Encoder
from study.model.huggingface import encoder_weights, read_checkpoint, shape_from_config
from study.model.network import Network
from tests.probes.builders import jolt, padded_inputs

SIZES = {
    "vocab_size": 60,
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 24,
}
ALBERT_BASE = {"hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072}


def count(module):
    return sum(weight.numel() for weight in module.parameters())


@pytest.mark.parametrize(
    ("model_class", "options"),
    [
        (BertModel, {}),
        (BertModel, {"hidden_act": "gelu_new", "layer_norm_eps": 0.1}),
        (AlbertModel, {"embedding_size": 8}),
        (AlbertModel, {"embedding_size": 16}),
        (AlbertModel, {"embedding_size": 8, "num_hidden_groups": 3}),
    ],
)
@torch.no_grad()
def test_the_encoder_gives_the_stock_outputs(model_class, options):
    stock = jolt(model_class(model_class.config_class(**SIZES, **options), add_pooling_layer=False))
    ours = Encoder(shape_from_config(stock.config)).eval()
    ours.load_state_dict(encoder_weights(stock.config.model_type, 3, stock.state_dict()))
    inputs = padded_inputs()
    real = inputs["attention_mask"].bool()
    torch.testing.assert_close(ours(**inputs)[real], stock(**inputs).last_hidden_state[real])
    assert count(ours) == count(stock)


@pytest.mark.parametrize(
    ("model_class", "objective"), [(BertForPreTraining, "nsp"), (AlbertForPreTraining, "sop")]
)
@torch.no_grad()
def test_both_heads_give_the_stock_logits(model_class, objective):
    stock = jolt(model_class(model_class.config_class(**SIZES)))
    stock.save_pretrained("stock")
    checkpoint = read_checkpoint("stock", stock.config)
    ours = Network(checkpoint.shape, "cls").eval()
    ours.load_state_dict(checkpoint.weights)
    inputs = padded_inputs()
    real, states, expected = inputs["attention_mask"].bool(), ours.encoder(**inputs), stock(**inputs)
    torch.testing.assert_close(ours.token_head(states, ours.words)[real], expected[0][real])
    torch.testing.assert_close(ours.pair_head(states[:, 0], None), expected[1])
    assert checkpoint.pair_objective == objective


@pytest.mark.parametrize(
    ("config", "with_pooler"), [(BertConfig(), 109_482_240), (AlbertConfig(**ALBERT_BASE), 11_683_584)]
)
def test_base_shapes_have_the_released_parameter_counts(config, with_pooler):
    with torch.device("meta"):
        assert count(Encoder(shape_from_config(config))) + 768 * 769 == with_pooler


@pytest.mark.parametrize(
    "config",
    [
        BertConfig(hidden_act="relu"),
        BertConfig(type_vocab_size=1),
        BertConfig(is_decoder=True),
        AlbertConfig(inner_group_num=2),
        AlbertConfig(num_hidden_groups=2),
    ],
)
def test_a_shape_that_we_cannot_hold_is_not_approximated(config):
    assert shape_from_config(config) is None
