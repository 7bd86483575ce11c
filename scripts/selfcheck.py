"""The same as `npgpt selfcheck`."""

from _launch import launch

raise SystemExit(launch("selfcheck"))
