import pytest

from analysis.report.build import write_report
from tests.analysis.synthetic import ODD_NAMES, Workspace, edit


@pytest.fixture(scope="session")
def full_report(tmp_path_factory):
    """The demo's sweeps, a tuned one, a factorial, released checkpoints, and a user's confounded sweep."""
    root = tmp_path_factory.mktemp("records")
    space = Workspace(root, examples=300, tasks=("sst2", "squad1"), interventions=("shuffle-words",))
    space.tune(space.demo(), [0.003, 0.005, 0.01])
    space.sweep("crossed", ["objective.pair", "model.sharing"], [["nsp", "sop"], ["none", "all"]])
    space.released()
    odd = space.sweep("odd", "my.setting", ODD_NAMES, {"train.tokens": 99_000}, description="<i>Mine</i>?")
    run = odd["arms"][1]["runs"][0]
    edit(root / run["pretrain"], lambda record: record.update(code="edited"))
    edit(
        (root / run["pretrain"]).with_name("wandb.json"), lambda link: link.update(url="javascript:alert(1)")
    )
    write_report(root, root / "report", allow_confounded=True)
    return root / "report"
