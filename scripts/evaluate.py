"""The same as `npgpt evaluate`."""

from _launch import launch

raise SystemExit(launch("evaluate"))
