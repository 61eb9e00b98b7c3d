"""A model that version 0.1.1 pickled while its criterion was watched names this class, and must still load."""


class _Hook:
    def __call__(self, *_: object) -> None:
        """It belonged to a logger that is gone."""
