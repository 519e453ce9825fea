"""Kinds of target. Each is one class with all that is particular to its data, and a line here."""

from hiernn.data._targets.classes import ClassTarget
from hiernn.data._targets.next_item import NextItemTarget
from hiernn.data._targets.number import NumberTarget
from hiernn.data._targets.self_supervised import ContentsTarget, NextTokenTarget
from hiernn.data._targets.sets import NextSetTarget, SetTarget
from hiernn.data._targets.target import Target
from hiernn.data._targets.wait import WaitTarget

TARGETS: dict[str, type[Target]] = {
    "class": ClassTarget,
    "set": SetTarget,
    "next_set": NextSetTarget,
    "number": NumberTarget,
    "wait": WaitTarget,
    "next_item": NextItemTarget,
    "next_token": NextTokenTarget,
    "contents": ContentsTarget,
}

# By the name of each task, the kind that it reads its labels as. The first of two has the name.
TASK_KINDS = {target.task: kind for kind, target in reversed(TARGETS.items())}
