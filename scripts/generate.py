"""The same as `npgpt generate`."""

from _launch import launch

raise SystemExit(launch("generate"))
