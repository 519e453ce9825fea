# @package _global_
# The role of each sentence of an abstract. Data: CSAbstruct (Cohan and others 2019).
data:
  train: csabstruct/train.jsonl
  val: csabstruct/dev.jsonl
  test: csabstruct/test.jsonl
  inputs: sentences
  target: labels
