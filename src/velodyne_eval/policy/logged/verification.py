"""What a run stores of the check against logged steps."""

from pathlib import Path
from typing import List

from pydantic import BaseModel


class Verification(BaseModel):
    """How far a log has proved a profile."""

    path: str
    sha256: str
    steps: int
    unchecked: List[str]  # What the log could not show. If there is nothing, the profile is verified whole.
    unreached: List[str]  # Limits that no logged step came to.
    notices: List[str]

    @property
    def limits(self) -> List[str]:
        """A sentence on what was not checked, and one on what was never reached, where there is any."""
        lists = {"Not checked": self.unchecked, "Never reached in the log, and so not proved": self.unreached}
        return [f"{heading}: {'; '.join(items)}." for heading, items in lists.items() if items]

    @property
    def text(self) -> str:
        """The finding, in sentences."""
        against = f"{self.steps:,} logged steps of {Path(self.path).name}"
        finding = f"The profile was verified: the states and the commands agree with {against}."
        if self.unchecked:
            finding = f"The profile was verified only in part, against {against}."
        return " ".join([finding, *self.limits, "A log does not check the robot: its size, drive, steering or lidar."])
