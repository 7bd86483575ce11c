"""The same as `npgpt pretrain`."""

from _launch import launch

raise SystemExit(launch("pretrain"))
