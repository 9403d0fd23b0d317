# `hillclimb verify` scores the baseline, and `hillclimb run` searches for something better.
metric: max_error
higher_is_better: false
baseline: baseline.py           # the first solution; params.json beside it is tuned for you
score: score.py                 # runs after the solution, in the same folder
output_artifacts: [answer.txt]  # kept in best/
requirements: requirements.txt  # for the solution and the scorer
time_limit_s: 10

# evaluation: {result: output}        # if one lucky answer is the goal, and not the program
# concurrency: {solution_cpus: 2}     # cores for each run of the solution
# chart_baselines: {best known: 0.1}  # reference lines in the report
