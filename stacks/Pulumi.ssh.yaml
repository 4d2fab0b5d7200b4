# Two hosts of the pool `lab` in config.yaml: skyiac up examples/two_nodes.yaml -c ssh
config:
  skyiac:cluster:
    cloud: ssh
    num_nodes: 2
    region: lab
    version: 1
