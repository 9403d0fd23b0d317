metric: energy
higher_is_better: false
solution: [search.c, search.h, main.c, params.c, params.h]
baseline: baseline
run: [sh, build-and-run.sh]
score: score.py
requirements: requirements.txt
output_artifacts: [submission.csv]
time_limit_s: 10
evaluation:
  result: output
chart_baselines:
  best known: 218
