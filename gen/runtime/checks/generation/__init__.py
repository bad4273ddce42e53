"""The generation check, for language models."""
