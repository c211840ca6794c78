- id: samebits-lint
  name: samebits lint
  description: Finds host-device waste and reproducibility mistakes in scripts and notebooks.
  entry: samebits lint --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true
