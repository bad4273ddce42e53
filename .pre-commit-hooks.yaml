- id: specgen-check
  name: specgen scripts are up to date
  # The project's own specgen: another version could write other scripts.
  language: system
  entry: specgen build --check
  args: [specs]
  pass_filenames: false
  always_run: true
