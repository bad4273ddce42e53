"""From a spec to a script: load, validate, analyse, plan, render, link.

None of it runs the spec's code or imports torch.
"""
