- id: specgen-check
  name: specgen scripts are up to date
  # The project's own specgen: another version could write other scripts.
  language: system
  entry: specgen build --check
  args: [specs]
  pass_filenames: false
  always_run: true
- id: specgen-gate
  name: specgen results are as at the last commit
  language: system
  entry: specgen run --against HEAD
  args: [specs]
  pass_filenames: false
