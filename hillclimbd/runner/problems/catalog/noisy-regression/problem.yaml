metric: rmse
higher_is_better: false
baseline: baseline.py
score: score.py
private: private
holdout: true
holdout_inputs: data/holdout.csv
requirements: requirements.txt
output_artifacts: [submission.csv]
time_limit_s: 10
evaluation:
  n_replicates: 3
