"""The steps that give a solved model its mixer, and its rows their random numbers."""

from enum import Enum, auto


class Scoring(Enum):
    """Where the error and the group means of the final mixtures come from, on large data."""

    BY_A_READ = auto()
    AS_S_IS_WRITTEN = auto()
    """The fit stays `unscored`, and whoever asked for this must write S."""
    ON_THE_SAMPLE = auto()
    """They are estimated, and the mixer is learnt from the sample too, so no read is made."""
