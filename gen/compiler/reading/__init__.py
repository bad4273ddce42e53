"""From a file to a validated document that knows where each value stands."""
