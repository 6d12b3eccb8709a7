"""What a run tells its user while it goes: lines on standard error, and TensorBoard scalars."""

from collections.abc import Mapping

from etils import epath
from tensorboardX import SummaryWriter

from reidjax import parallel, progress


class Log:
    """Silent on all hosts but the primary."""

    def __init__(self, folder: epath.Path, first_step: int) -> None:
        # Events that a killed run wrote after its last checkpoint are superseded.
        purge = first_step + 1 if first_step else None
        self._writer = (
            SummaryWriter(str(folder), purge_step=purge, flush_secs=30) if parallel.is_primary() else None
        )

    def say(self, line: str) -> None:
        if self._writer:
            progress.say(line)

    def scalars(self, group: str, values: Mapping[str, float], step: int) -> None:
        if self._writer:
            for name, value in values.items():
                self._writer.add_scalar(f"{group}/{name}", value, step)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
