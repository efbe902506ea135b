from study.probes.during_training import CLOZE as CLOZE  # noqa: F401  # FORWARD
from study.probes.during_training import snapshot_settings as earlier_probes  # noqa: F401  # FORWARD
from study.probes.during_training import snapshot_stages as earlier_names  # noqa: F401  # FORWARD
