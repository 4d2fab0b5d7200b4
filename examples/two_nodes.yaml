# skyiac up examples/two_nodes.yaml -c pair --infra local
name: two-nodes

num_nodes: 2

run: |
  head_ip=$(echo "$SKYPILOT_NODE_IPS" | head -n 1)
  echo "Rank $SKYPILOT_NODE_RANK runs on $(hostname), and rank 0 is at $head_ip"
