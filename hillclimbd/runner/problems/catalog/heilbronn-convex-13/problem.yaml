metric: min_area_ratio
higher_is_better: true
baseline: baseline.py
score: score.py
requirements: requirements.txt
output_artifacts: [submission.csv]
time_limit_s: 10
evaluation:
  result: output
chart_baselines:
  best known: 0.030936889034896
