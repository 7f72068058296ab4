"""The package's exceptions and warnings. Each message names the cause."""


class FairAAError(Exception):
    """The base of all errors that a user can mend. Commands print it and exit with status 2."""


class InputError(FairAAError, ValueError):
    """The data or a setting cannot be used."""


class InputTypeError(InputError, TypeError):
    """The data are of a kind that cannot be used."""


class StoreError(FairAAError, OSError, ValueError):
    """A store cannot be read or written, or is not what it should be."""


class DataChangedError(StoreError):
    """The data are no longer those that the first read saw."""


class ClusterError(FairAAError, RuntimeError):
    """The scheduler or its workers cannot do the work."""


class DataWarning(UserWarning):
    """The data were used, but something about them deserves a look."""
