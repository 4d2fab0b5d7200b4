# skyiac up examples/torchrun/task.yaml -c train --infra local
# With GPUs: skyiac up examples/torchrun/task.yaml -c train --gpus L4:2
name: torchrun-text

num_nodes: 2

workdir: examples/torchrun

envs:
  STEPS: 200
  MASTER_PORT: 29500

setup: |
  python3 -c 'import importlib.util as u; exit(not u.find_spec("torch"))' || [ -e ~/torch/installed ] || {
    python3 -m pip install --quiet --no-compile --upgrade --target ~/torch numpy \
      'torch==2.13.0; python_version < "3.15"' 'torch>=2.15; python_version >= "3.15"' &&
      touch ~/torch/installed
  }

run: |
  export PYTHONPATH=~/torch
  head_ip=$(echo "$SKYPILOT_NODE_IPS" | head -n 1)
  # Gloo would go by the host's name, which often stands for loopback.
  own_ip=$(echo "$SKYPILOT_NODE_IPS" | sed -n "$((SKYPILOT_NODE_RANK + 1))p")
  interface=$(ip -o address show to "$own_ip" 2>/dev/null | awk '{print $2; exit}')
  [ -z "$interface" ] || export GLOO_SOCKET_IFNAME=$interface
  python3 -m torch.distributed.run \
    --nnodes "$SKYPILOT_NUM_NODES" --node-rank "$SKYPILOT_NODE_RANK" \
    --nproc-per-node $((SKYPILOT_NUM_GPUS_PER_NODE > 0 ? SKYPILOT_NUM_GPUS_PER_NODE : 1)) \
    --master-addr "$head_ip" --master-port "$MASTER_PORT" \
    train.py
