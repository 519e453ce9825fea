# @package _global_
# The dialogue act of each utterance. Data: SwDA (Jurafsky, Shriberg and Biasca 1997), prepared by N. Duran.
data:
  train: swda/train
  val: swda/val
  test: swda/test
  columns: [speaker, text, act]
  inputs: [speaker, text]
  target: act
  window: 32 # utterances; with whole conversations an epoch would be only 70 steps
  batch_size: 16

model:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
  pretrained_size: 256
  token_dropout: 0.05 # many acts are a single word
  inner: { cell: gru, hidden_size: 256 }
  outer: { cell: gru }

task: { monitor: val/accuracy }
optimizer: { lr: 0.002, weight_decay: 0.1, schedule: cosine }
early_stopping: { patience: null }
trainer: { max_epochs: 8 }
