"""From a document to the model: frozen dataclasses in which every name is known."""
