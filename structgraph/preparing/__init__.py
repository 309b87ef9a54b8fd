"""From the caller's table to the data that a model is fitted on. Nothing here solves."""
