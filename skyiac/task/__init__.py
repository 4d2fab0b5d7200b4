"""From a SkyPilot task file, and the flags that override it, to a Task."""
