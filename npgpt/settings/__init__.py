"""Every setting, defined once. Each is a keyword of the Python API and a flag of its command."""

from npgpt.settings.machine import Machine

__all__ = ["Machine"]
