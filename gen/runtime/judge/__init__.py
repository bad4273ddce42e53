"""Whether two results agree: a pure function of evidence. Nothing here runs a model."""
