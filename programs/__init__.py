"""The Pulumi program of every cluster. Installed as `skyiac.programs`."""

from .program import main

__all__ = ["main"]
