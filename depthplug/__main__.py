"""`python -m depthplug`, for a checkout that is not installed."""

import sys

from depthplug.cli.main import main

sys.exit(main())
