"""The harness. It needs only torch and the standard library, and the linker inlines it.

Linked modules share one namespace, so top-level names are unique, and the text is ASCII.
"""
