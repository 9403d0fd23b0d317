metric: sum_of_radii
higher_is_better: true
baseline: baseline.py
score: score.py
requirements: requirements.txt
output_artifacts: [submission.csv]
time_limit_s: 10
evaluation:
  result: output
chart_baselines:
  best known: 2.63598308
  AlphaEvolve: 2.63586276
