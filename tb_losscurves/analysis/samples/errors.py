"""The refusal of a question that a run's records cannot answer."""


class NotRecorded(ValueError):
    """The run did not store what the question needs. The message says how to store it."""
