name: skyiac
description: Clusters that run SkyPilot tasks
runtime: python
main: programs/
stackConfigDir: stacks
