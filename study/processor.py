"""What this machine's processor prefers, for both the batches and the layers that multiply them.

The choice follows the maker and not a timing, so that one machine always rounds the same way.
"""

from pathlib import Path

import torch

_PROCESSOR = Path("/proc/cpuinfo")
ONEDNN_IS_FASTER = (
    torch.backends.mkldnn.is_available()
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    and _PROCESSOR.exists()
    and "AuthenticAMD" in _PROCESSOR.read_text()
)
# oneDNN builds a kernel for each new shape, which takes longer than a product, so rows come in multiples.
ROW_MULTIPLE = 64
