"""The same as `npgpt export`."""

from _launch import launch

raise SystemExit(launch("export"))
