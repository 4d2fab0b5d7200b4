"""Run SkyPilot tasks on clusters that are Pulumi stacks."""

__version__ = "0.1.0"
__all__ = ["__version__"]
