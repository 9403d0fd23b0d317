# With these settings, `hillclimb optimize --follow` needs no other flag.
optimize:
  test: python3 -m unittest -q
  bench: python3 bench.py
  holdout_bench: python3 holdout.py
budget:
  max_evaluations: 20
