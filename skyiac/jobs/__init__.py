"""Managed jobs: a loop around `up` and `down` that sees each job to its end."""
