"""Every setting, defined once. Each is a keyword of the Python API and a flag of its command."""
