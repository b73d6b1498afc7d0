import sys

from ebm_jax.cli.main import main

sys.exit(main())
