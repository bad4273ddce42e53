# yaml-language-server: $schema=../../schema/spec.schema.json
description: Candidate files against a reference file, in KernelBench's convention.
include: [kernelbench/reference.py]
inputs:
  args: get_inputs()
model: Model(*get_init_inputs())
call: model(*args)
variants:
  reference:
  candidate:
    include: [kernelbench/candidate.py]
    model: ModelNew(*get_init_inputs())
  shortcut:
    include: [kernelbench/shortcut.py]
    model: ModelNew(*get_init_inputs())
    known_failures:
      - {part: weights, reason: it ignores the norm's weight and bias}
checks:
  stress: {inputs: [args]}
