"""The same as `npgpt experiments`."""

from _launch import launch

raise SystemExit(launch("experiments"))
