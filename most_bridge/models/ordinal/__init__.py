"""`orm`, and the results that every ordinal fit shares."""
