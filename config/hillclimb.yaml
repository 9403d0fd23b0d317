# Run settings, for a project's hillclimb.yaml or your ~/.config/hillclimb/config.yaml.
# The values are the defaults. docs/settings.md lists every key.

agent: mutate                 # needs no model; or claude-code, codex, pi, openai, anthropic
# model: NAME
# base_url: http://localhost:11434/v1
# routing:                    # another agent or a mix of models for one operator
#   draft: {agent: claude-code}
#   improve: {models: [{model: SMALL, weight: 4}, {model: LARGE, weight: 1}]}
# adaptive_mix: true         # the mix sets its own weights, by gain for each dollar
# agent_command: python "$HILLCLIMB_DIR/my_agent.py"
# agent_auth: subscription    # lets a login go to your base_url; otherwise only a key does

env: []                       # more variables for verifiers, such as [HF_TOKEN, N_ITEMS=100]

# optimize:                   # the flags of `hillclimb optimize`
#   test: pytest -q
#   bench: python bench.py

strategy: greedy              # or evolve, or a file of yours
# prompts: prompts            # a folder from `hillclimb prompt get`
require: []                   # limits, such as ["model_kb <= 400"]
objectives: []                # beside the score, such as ["model_kb:min"]
learning: on                  # searches share lessons, and later runs start from them

concurrency:
  parallel_searches: 1        # independent searches in a run
  # parallel_agents: 1        # jobs in flight in each search, or `auto`; 10 with a direct model
  parallel_replicates: 0      # replicates of a trial at once; 0 means all
  solution_cpus: 1            # cores for each replicate
  solution_memory: null       # reserved for each replicate, and its cap, such as 4G
  solution_disk: null         # what a step may write, such as 20G; null: half of what is free
  solution_gpus: 0

budget:
  total_s: null               # for each search, such as 1h; 10m for agents that cost nothing
  max_cost_usd: null          # for the whole run
  max_evaluations: null       # trials for each search
  agent_timeout_s: 30m
  exec_timeout_s: 30m

cluster:
  address: null               # a Dask scheduler, such as tcp://head:8786
  use: overflow               # or `only`, which leaves local cores alone

paths:
  runtime_python: null        # an interpreter to use instead of a managed venv

sandbox:                      # or simply `sandbox: off`
  write: []                   # such as a cache that your agent keeps
  deny_read: []               # more paths to hide from agents and solutions
