from study.model.huggingface import HEADS as HEADS  # noqa: F401  # FORWARD
from study.model.huggingface import HuggingFaceMaskedLM as StockMaskedLM  # noqa: F401  # FORWARD
from study.model.huggingface import module_names as module_names  # noqa: F401  # FORWARD
from study.model.huggingface import trained_on as trained_on  # noqa: F401  # FORWARD
