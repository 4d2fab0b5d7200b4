"""What every layer shares: plain data, settings, errors and events."""
