"""The same as `npgpt predict`."""

from _launch import launch

raise SystemExit(launch("predict"))
