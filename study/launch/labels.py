"""What a run of a sweep is called in progress lines, errors and `study status`."""


def control_name(arm: str, shared: bool) -> str:
    """Arms with different encoders each have a control of their own, which takes the arm's name."""
    return "no pretraining" if shared else f"{arm} without pretraining"


def run_label(sweep: str, arm: str, seed: int) -> str:
    return f"{sweep}: {arm}, seed {seed}"
