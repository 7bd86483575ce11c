"""The same as `npgpt compare`."""

from _launch import launch

raise SystemExit(launch("compare"))
