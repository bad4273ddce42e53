"""`specgen capture`: from a model to specs of what takes its time."""
