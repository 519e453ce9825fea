# @package _global_
# The role of each sentence of an abstract. Data: CSAbstruct (Cohan and others 2019).
data:
  train: csabstruct/train.jsonl
  val: csabstruct/dev.jsonl
  test: csabstruct/test.jsonl
  inputs: sentences
  target: labels
  allow_leakage: true # 26 test abstracts are also in training, and published scores include them

model:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
  pretrained_size: 256
  freeze_pretrained: true # 1,668 abstracts are too few to tune it on
  dropout: 0.4
  inner: { cell: lstm }
  outer: { cell: lstm }
  head: { crf: true }

task: { monitor: val/accuracy }
optimizer: { schedule: cosine }
early_stopping: { patience: null }
trainer: { max_epochs: 8 }
