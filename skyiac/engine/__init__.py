"""Pulumi: installing the engine, running it on a stack, and reading what it reports."""
