import sys

from hillclimbd.main import main

sys.exit(main())
