# A training that goes on from its last checkpoint:
#   skyiac jobs launch examples/checkpoints/task.yaml --infra local
# and, from another terminal, `skyiac jobs preempt 1`.
name: spirals

envs:
  BUCKET: spirals-checkpoints  # on a cloud, a name that nobody else has
  PAUSE_SECONDS: 0.5

workdir: examples/checkpoints

file_mounts:
  ~/checkpoints:
    name: $BUCKET
    persistent: false

run: python3 train.py ~/checkpoints/$SKYIAC_TASK_ID
