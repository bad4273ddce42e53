"""From the model to text: planning functions, laying them out, linking the harness."""
