"""Python imports this at start-up, because the suite puts this folder on PYTHONPATH."""

import loopback_only

loopback_only.install()
