# @package _global_
# The sentiment of a film review. Data: IMDB (Maas and others 2011).
data:
  train: [aclImdb/train/neg, aclImdb/train/pos] # the original's train/unsup is no class
  test: [aclImdb/test/neg, aclImdb/test/pos]
  inputs: text
  target: folder
  tokenize: [sentences, words]
  val_fraction: 0.06
  allow_leakage: true # 123 test reviews are also in training, and published scores include them

model:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
  pretrained_size: 192
  dropout: 0.4 # 25,000 labels are few for this many weights
  token_dropout: 0.15
  inner: { cell: lstm }
  outer: { cell: lstm, hidden_size: 64 }
  head: { pool: [max, mean] }

task: { monitor: val/accuracy }
optimizer: { lr: 0.002, schedule: cosine }
trainer: { max_epochs: 4 }
