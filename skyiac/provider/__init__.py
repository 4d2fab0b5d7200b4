"""skyiac's own Pulumi provider: a plugin that the engine starts and talks to over gRPC."""
