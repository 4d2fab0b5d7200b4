# One node on this machine: skyiac up examples/hello.yaml -c local
config:
  skyiac:cluster:
    cloud: local
    num_nodes: 1
    version: 1
