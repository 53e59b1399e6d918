"""YAML to a validated, immutable Spec. Importing `contrun.spec.model` alone stays cheap."""
