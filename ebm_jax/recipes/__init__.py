"""From data to unit types, a model and its training stages: every default, in one place."""
