"""JSON Schemas of a spec and of a result file."""
