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
    notices: List[str]

    @property
    def text(self) -> str:
        """The finding, as a sentence."""
        against = f"{self.steps:,} logged steps of {Path(self.path).name}"
        if not self.unchecked:
            return f"The profile was verified: the states and the commands agree with {against}."
        return f"The profile was verified only in part, against {against}. Not checked: {'; '.join(self.unchecked)}."
