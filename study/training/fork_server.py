"""Imported by multiprocessing's fork server alone, which then outlives a stop signal to its process group.

The server reports its children's ends. If it died they would all seem dead, and be killed before they had
saved. It still leaves with the last process that uses it.
"""

import gc
import os
import signal

_SERVER = os.getpid()
_BEFORE = signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _restore_in_a_child() -> None:
    if os.getppid() == _SERVER:  # and not in a loader that such a child forks
        signal.signal(signal.SIGTERM, _BEFORE)


os.register_at_fork(after_in_child=_restore_in_a_child)
gc.freeze()  # a collection in a worker would otherwise copy every page that the imports filled
