import sys

from fl_fair.cli.main import main

sys.exit(main())
