"""Where scripts go, and writing or checking them there."""
