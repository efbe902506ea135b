from study.config.micro_batches import micro_batch_tokens as tokens_in_a_pass  # noqa: F401  # FORWARD
from study.config.micro_batches import out_of_memory_advice as how_to_shrink_a_pass  # noqa: F401  # FORWARD
