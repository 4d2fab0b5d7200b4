"""Reaching nodes over SSH: connections, the agent, sync and tunnels."""
