import sys

from hillclimb_client.commands.main import main

sys.exit(main())
