"""The result of testing whether the rows have corners. The names here are the stored format."""

from dataclasses import dataclass

from fairaa_dask.records.audit import wrapped

LEVEL = 0.05
"""A p-value up to this is called significant."""


@dataclass(frozen=True, repr=False)
class Significance:
    """How the rows compare with structureless clouds of the same size, spread and tails."""

    p_value: float
    """The chance that such a cloud fits the archetypes at least as well as the rows do."""
    n_archetypes: int
    n_rows: int
    """The rows that were tested, which are a random sample if there are many."""
    n_components: int
    """The leading principal components in which they were tested."""
    n_resamples: int
    """The clouds that were drawn. The test stops early once it is clear that p is large."""
    statistic: float
    """The share of those components' variance that the archetypes leave unexplained.

    With one component it is the kurtosis less the squared skewness, which is 3 for normal rows,
    1.8 for rows that are spread evenly between two ends, and 1 for rows at the ends alone.
    """
    expected: float
    """The clouds' median of the same."""
    within_groups: bool
    """Whether the groups' means were taken off first, as they are for a fair model."""

    def sentence(self) -> str:
        """Say what was found, and what that does and does not show."""
        rows = f"{self.n_rows:,} rows{', centred by group,' * self.within_groups}"
        if self.n_components == 1:
            corners = "end more abruptly than a normal cloud does"
            figures = (
                f"Along their first principal component, {rows} have a kurtosis less squared "
                f"skewness of {self.statistic:.2f}, against {self.expected:.2f} for a cloud."
            )
        else:
            corners = "have sharper corners than a structureless cloud"
            figures = (
                f"In their {self.n_components} leading principal components, {rows} are fitted by "
                f"{self.n_archetypes} archetypes with {self.statistic:.2%} of the variance left "
                f"over, against {self.expected:.2%} for a cloud."
            )
        least = ", the least that this many resamples can give" * (
            self.p_value * (self.n_resamples + 1) < 1.5
        )
        p = f"(p = {self.p_value:.2g}{least})"
        if self.p_value > LEVEL:
            return (
                f"There is no evidence that the rows {corners} {p}. {figures} The archetypes "
                "summarise the rows, but need not be real types."
            )
        return (
            f"The rows {corners} {p}. {figures} Clusters, skewed variables and rows that are not "
            "independent can do this too, and it does not show that K is right."
        )

    def __repr__(self) -> str:
        return "\n".join(wrapped(self.sentence()))
