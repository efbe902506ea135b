from study.model.cpu_kernels import product as product  # noqa: F401  # FORWARD
from study.model.cpu_kernels import suits_onednn as suits_onednn  # noqa: F401  # FORWARD
