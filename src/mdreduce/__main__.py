import sys

from mdreduce.commands.cli import main

sys.exit(main())
