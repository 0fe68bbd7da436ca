import sys

from purejaxppo.host.cli import main

sys.exit(main())
