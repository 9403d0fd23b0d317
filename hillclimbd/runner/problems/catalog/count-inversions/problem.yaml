metric: seconds
higher_is_better: false
baseline: baseline.py
run: stopwatch.py
score: score.py
unit_tests:
  root: tests
  command: ["{python}", "{tests}/test_counts.py"]
requirements: requirements.txt
output_artifacts: [timing.json]
time_limit_s: 10
