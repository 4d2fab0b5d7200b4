# skyiac up examples/hello.yaml -c hello
name: hello

resources:
  infra: local

envs:
  GREETING: Hello

setup: |
  echo "Setting up in $PWD"

run: |
  echo "$GREETING from node $SKYPILOT_NODE_RANK of $SKYPILOT_NUM_NODES"
