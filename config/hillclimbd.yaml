# Machine settings, for hillclimbd.yaml in /etc/hillclimb, ~/.config/hillclimb or $HILLCLIMB_HOME.
# The values are the defaults. `hillclimb daemon reload` applies a change.

concurrency:
  machine_max_agents: null    # agent processes at once; null: CPUs minus 2, from 1 to 8; 0: no cap
  machine_max_generators: 30  # direct model calls at once; 0: no cap

cores:
  allowed: null               # such as 2-15, to keep two CPUs for the desktop
  agent_floor: null           # cores that all agents share; null: a quarter, from 1 to 8
  smt: isolate                # `share` leases hardware threads, which disturb their siblings
  mix_classes: false          # true lets verifiers use fast and slow cores alike
  pinning: true

memory:
  limit: null                 # what may be reserved in all, or used by one step; null: 90% of the machine's

gpus:
  devices: null               # such as [0, 1]; null: ask nvidia-smi; []: lease none

claims:                       # taking turns on cores and GPUs with other daemons on this machine
  enabled: true               # false may lease cores that another daemon is using
  group: default              # daemons in different groups ignore each other

access:                       # for a root daemon
  group: null                 # null: every local user
  admins: []

retention:                    # best/ always stays
  max_age_s: null             # such as 30d
  max_runs: null              # for each user

limits:
  max_active_runs: 30         # for each user
  max_concurrency: 30         # the largest --parallel-agents

users: {}                     # NAME: {weight: 2, max_cores: 8, max_agents: 2}
