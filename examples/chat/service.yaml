# export API_KEY=$(openssl rand -hex 16)
# skyiac serve up examples/chat/service.yaml -n chat --infra local --secret API_KEY --wait
# python examples/chat/client.py "$(skyiac serve status chat --endpoint)" "What is the capital of France?"
name: chat

service:
  readiness_probe: /v1/models
  replicas: 1
  api_keys: [$API_KEY]

resources:
  cpus: 2+
  memory: 4+

workdir: examples/chat

envs:
  MODEL: HuggingFaceTB/SmolLM2-135M-Instruct

secrets:
  API_KEY: null

setup: |
  python3 -m pip install --quiet --no-compile --target ~/packages 'transformers>=4.56,<6' aiohttp \
    'torch==2.13.0; python_version < "3.15"' 'torch>=2.15; python_version >= "3.15"'

run: |
  # server.py listens on $SKYIAC_PORT.
  PYTHONPATH=~/packages exec python3 server.py
