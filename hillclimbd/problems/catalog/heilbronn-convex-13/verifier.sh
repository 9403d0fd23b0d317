#!/bin/sh
set -e
"$HILLCLIMB_PYTHON" "$HILLCLIMB_SOLUTION"
# The scorer comes from beside this script and runs isolated (-I), so nothing that the solution
# left in the working folder can stand in for it.
exec "$HILLCLIMB_PYTHON" -I "$(dirname "$0")/score.py" submission.csv "$HILLCLIMB_RESULT"
