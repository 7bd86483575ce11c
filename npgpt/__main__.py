"""`python -m npgpt`."""

from npgpt.cli import main

raise SystemExit(main())
