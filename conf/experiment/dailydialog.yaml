# @package _global_
# The act of each utterance. Data: DailyDialog (Li, Su, Shen, Li, Cao and Niu 2017).
data:
  train: dailydialog/train.jsonl.gz
  val: dailydialog/val.jsonl.gz
  test: dailydialog/test.jsonl.gz
  inputs: utterances
  target: acts
  allow_leakage: true # 93 test dialogues are also in training, and published scores include them

model:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
  pretrained_size: 128
  token_dropout: 0.05

task: { monitor: val/f1_weighted }
optimizer: { lr: 0.003, weight_decay: 0.1, schedule: cosine }
early_stopping: { patience: null }
trainer: { max_epochs: 4 }
