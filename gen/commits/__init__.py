"""The user's git repository: running a commit's code, and finding the one that broke a result."""
