"""The same as `npgpt finetune`."""

from _launch import launch

raise SystemExit(launch("finetune"))
