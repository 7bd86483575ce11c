"""The same as `npgpt benchmark`."""

from _launch import launch

raise SystemExit(launch("benchmark"))
