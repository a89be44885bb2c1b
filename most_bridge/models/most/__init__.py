"""`most`: the linear and ordinal transition models, with and without their remedies."""
