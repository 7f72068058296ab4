from tests.inputs.conftest import fairaa, people, sea

__all__ = ["fairaa", "people", "sea"]
