import sys

from mdreduce.cli import main

sys.exit(main())
