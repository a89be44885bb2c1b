"""What an ordinal transition fit reports."""


class TransitionMethods:
    """The methods of an ordinal `most` fit that follow subjects through time."""
