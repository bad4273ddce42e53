"""From a spec to a script: reading, analysis, emitting.

None of it runs the spec's code or imports torch.
"""
